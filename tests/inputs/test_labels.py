import pytest

from tfcomp.core.errors import InputError
from tfcomp.core.settings import LabelSettings
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.labels import encode, read_labels
from tfcomp.inputs.reader import read_table

FILES = ["01.jpg", "02.jpg", "03.JPG"]


@pytest.fixture
def read(tmp_path):
    def read(text, files=FILES, **options):
        (tmp_path / "l.csv").write_text(text)
        table, index = read_table(tmp_path / "l.csv"), IdIndex(files)
        column = index.id_column(table)
        found = index.match(table, column, "the images")
        schema, truth = read_labels(table, column, LabelSettings(**options))
        tags = {
            files[f]: {c for c, on in zip(schema.classes, row, strict=True) if on}
            for f, row in zip(found, truth, strict=True)
        }
        return schema.multilabel, [tags[name] for name in files if name in tags]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "id,tags\n01,cat dog\n02,dog\n03,\n",
        "id,tags\n03.jpg,\n01.jpg,dog  cat\n02.jpg,dog\n",
        "TAGS,Image\ncat dog,train/01.jpg\ndog,train\\02.jpg\n,03\n",
        ",id,tags\n0,01,cat|dog\n1,02,dog\n2,03,\n",
        'id,tags\n01,"cat, dog"\n02,dog\n03,\n',
        "id,source,tags\n01,x,cat dog\n02,y,dog\n03,z,\n",
        "id,cat,dog\n01,1,1\n02,0,1\n03,0,0\n",
        "id;cat;dog\n01;TRUE;1,0\n02;;true\n03;0;0\n",
    ],
)
def test_layouts_of_tags(read, text):
    assert read(text) == (True, [{"cat", "dog"}, {"dog"}, set()])


@pytest.mark.parametrize(
    "text", ["id,label\n01,sea lion\n02,cat\n03,cat\n", "id,cat,sea lion\n01,0,1\n02,1,0\n03,1,0\n"]
)
def test_layouts_of_classes(read, text):
    assert read(text) == (False, [{"sea lion"}, {"cat"}, {"cat"}])


def test_shared_words_need_the_separator(read):
    text = "id,breed\n01,border collie\n02,collie\n03,pug\n"
    with pytest.raises(InputError, match=r"line 2.*--tag_separator"):
        read(text)
    assert read(text, tag_separator="none") == (False, [{"border collie"}, {"collie"}, {"pug"}])
    assert read(text, tag_separator="space") == (True, [{"border", "collie"}, {"collie"}, {"pug"}])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n01,a\n04,b\n", r"not among(.|\n)*line 3: '04'"),
        ("id,label\n01,a\n01.jpg,b\n02,b\n", r"duplicates(.|\n)*line 3"),
        ("01,a\n02,b\n03,b\n", "Add a header"),
        ("id,label\n01,a\n02,\n03,b\n", "line 3 has 0 labels"),
        ("id,label\n01,Cat\n02,cat\n03,dog\n", "letter case"),
        ("id,cat,dog\n01,1,0\n02,0.5,1\n", "'cat' has '0.5' on line 3"),
        ("id,cat,dog\n01,1,0\n02,,\n", "line 3 is unlabelled"),
        ("id,label\n01,a\n02,a\n", "too few classes"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match="--label_column"):
        encode([[str(n)] for n in range(15_000)])


def test_an_id_never_finds_another_folders_file(read):
    with pytest.raises(InputError, match="not among"):
        read("id,label\ncat/1.jpg,a\ndog/2.jpg,b\n", ["dog/1.jpg", "dog/2.jpg"])
    with pytest.raises(InputError, match="fit several"):
        read("id,label\n1,a\n2,b\n", ["cat/1.jpg", "dog/1.jpg", "dog/2.jpg"])
