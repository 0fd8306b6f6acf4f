"""A client for the MongoDB at MONGODB_URI, since conda-forge has none. It runs where pymongo is installed.

With a file, it inserts that: Extended JSON that holds a list of documents for each collection.
Otherwise it obeys the lines `schema`, `save` and `restore`, and repeats any other.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bson import json_util
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient, errors, uri_parser


def logged_in(url: str) -> Any:
    """A new MongoDB lets anyone on its own machine make the first user."""
    try:
        with MongoClient[Any](url) as trial:  # A client that was refused waits ten seconds to try again.
            trial.admin.command("ping")
    except errors.OperationFailure:
        parts = uri_parser.parse_uri(url)
        with MongoClient[Any](*parts["nodelist"][0]) as first:
            first.admin.command("createUser", parts["username"], pwd=parts["password"], roles=["root"])
    return MongoClient(url, document_class=RawBSONDocument)


def collections(client: Any) -> Iterator[tuple[Any, Any]]:
    """Each collection or view of the user's, with its entry in the list."""
    for name in sorted(set(client.list_database_names()) - {"admin", "config", "local"}):
        for entry in sorted(client[name].list_collections(), key=lambda entry: entry["name"]):
            if not entry["name"].startswith("system."):
                yield client[name][entry["name"]], entry


def print_schema(client: Any) -> None:
    """Print all but plain collections, which any insert makes."""
    for collection, entry in collections(client):
        indexes = [] if entry["type"] == "view" else list(collection.list_indexes())
        if entry["options"] or indexes[1:]:
            print(collection.full_name, json_util.dumps([entry["options"], indexes]))


def restore(client: Any, saved: dict[Any, list[Any]]) -> None:
    present = {collection for collection, entry in collections(client) if entry["type"] != "view"}
    for collection in present - saved.keys():
        collection.drop()
    for collection, documents in saved.items():
        if collection not in present:
            collection.database.create_collection(collection.name)
        collection.delete_many({})
        if documents:
            collection.insert_many(documents, bypass_document_validation=True)


def obey(client: Any) -> None:
    saved = {}
    for line in map(str.strip, sys.stdin):
        if line == "schema":
            print_schema(client)
        elif line == "save":
            saved = {own: list(own.find()) for own, entry in collections(client) if entry["type"] != "view"}
        elif line == "restore":
            restore(client, saved)
        else:
            print(line, flush=True)


def load(client: Any, file: Path) -> None:
    try:
        for name, documents in json_util.loads(file.read_text("utf-8-sig")).items():
            collection = client.get_default_database().create_collection(name)
            if documents:
                collection.insert_many(documents)
    except (ValueError, AttributeError, TypeError, errors.PyMongoError) as error:
        sys.exit(f'{file.name} must be JSON like {{"COLLECTION": [DOCUMENT, ...]}}: {error}')


if __name__ == "__main__":
    connected = logged_in(os.environ["MONGODB_URI"])
    if sys.argv[1:]:
        load(connected, Path(sys.argv[1]))
    else:
        obey(connected)
