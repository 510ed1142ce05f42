"""A Griffe extension for docstrings that are completed on import, such as those with the shared query parameters."""

import inspect
import re

import griffe

PLACEHOLDER = re.compile(r"^\s*\{\w+\}$", re.MULTILINE)


class CompletedDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring and PLACEHOLDER.search(obj.docstring.value):
            obj.docstring.value = inspect.getdoc(griffe.dynamic_import(obj.path))
