from tfcomp import api


def test_the_full_recipe_can_see_the_image_sizes(data, tmp_path):
    flags = data.tagged | {"only_folds": [0], "test_images": None, "run": tmp_path}
    metrics = api.train(**flags, size_input=True).metrics
    assert metrics["oof"] > metrics["baseline"]
