"""Tells mkdocstrings what `lazy_loader` makes of a stub: each name in it is public."""

import griffe


class PublicNames(griffe.Extension):
    def on_module_members(self, *, mod, **kwargs):
        if str(mod.filepath).endswith("__init__.pyi"):
            mod.exports = list(mod.imports)
