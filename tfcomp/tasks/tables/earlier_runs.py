"""Giving its command again to a run whose schema has an earlier version.

This release might infer another schema from the same files, so the run keeps the one that it
stored, and its data is read as that version read it. Its fingerprints then match if the data does.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import columns
from tfcomp.tasks.tables.relations import infer_relations, linked_tables
from tfcomp.tasks.tables.schema import VERSION, Schema, read_schema
from tfcomp.tasks.tables.settings import TableSettings


@dataclass(frozen=True)
class EarlierRun:
    run: Run
    schema: Schema

    @classmethod
    def find(cls, settings: TableSettings) -> EarlierRun | None:
        """The run that --run names, if it has begun and its schema has an earlier version."""
        if settings.run is None:
            return None
        run = Run(settings.run)
        if not (run.started and (run.path / "schema.json").is_file()):
            return None
        schema = read_schema(run.path / "schema.json")
        if schema.version == VERSION:
            return None
        newer_flags = settings.as_flags(shaping_only=True).keys() - run.identity["settings"].keys()
        settings.refuse(
            newer_flags - {"time_limit"},  # a run without a time limit does not record one
            f"did not exist when {run.path} was started. Leave it out, or choose another --run",
        )
        return cls(run, schema)

    @property
    def schema_path(self) -> Path:
        return self.run.path / "schema.json"

    def schema_json(self, schema: Schema) -> Mapping[str, object]:
        """What to fingerprint. The run's own schema was fingerprinted as it is in its file."""
        return files.read_json(self.schema_path) if schema == self.schema else schema.as_json()

    def check_nothing_added(self, tables: Mapping[str, Table], others: Mapping[str, Table]) -> None:
        """Refuse new columns and new linked tables, which the stored schema would pass over."""
        kinds = {name: table.columns for name, table in self.schema.tables.items()}
        added = [
            f"{name}.{column}"
            for name, table in tables.items()
            for column in table.names
            if column not in kinds[name] and column != self.schema.target
        ]
        if others:
            for name, table in others.items():
                kinds[name] = {column: columns.infer(table, column) for column in table.names}
            relations = infer_relations({**tables, **others}, kinds, self.schema.version)
            linked = linked_tables(relations)
            added += [name for name in others if name in linked]
        if added:
            raise InputError(
                f"{self.run.path} was started without these tables or columns. Choose another "
                f"--run, or go on without them with --schema={self.schema_path}{listing(added)}"
            )
