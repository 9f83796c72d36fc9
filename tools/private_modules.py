"""A contract for import-linter: a module whose name starts with an underscore belongs to the package that holds it."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    def check(self, graph, verbose):
        private = [module for module in graph.modules if module.startswith("gpcontrol.") and "._" in module]
        reaches = [
            f"{importer} -> {module}"
            for module in sorted(private)
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if not f"{importer}.".startswith(module.partition("._")[0] + ".")
        ]
        return ContractCheck(kept=not reaches, metadata={"reaches": reaches})

    def render_broken_contract(self, check):
        for line in check.metadata["reaches"]:
            output.print_error(line)
