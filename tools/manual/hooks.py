"""A hook for MkDocs, which writes the reference of the command from the command's own help."""

import inspect

import typer

from gpcontrol.cli import app

MARK = "<!-- commands -->"


def on_page_markdown(markdown, **_):
    commands = typer.main.get_command(app).commands
    return markdown.replace(MARK, "\n\n".join(section(name, command) for name, command in commands.items()))


def section(name, command):
    """One command's usage and help, with a table of its arguments and flags."""
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    usage = ["gpcontrol", name, *map(placeholder, arguments)]
    usage += ["[FLAGS]"] if len(arguments) < len(command.params) else []
    rows = [f"| {spelling(parameter)} | {meaning(parameter)} |" for parameter in command.params]
    table = "\n".join(["| Argument or flag | Meaning |", "| --- | --- |", *rows])
    return f"## gpcontrol {name}\n\n```sh\n{' '.join(usage)}\n```\n\n{inspect.cleandoc(command.help)}\n\n{table}"


def placeholder(argument):
    """An argument that may be left out is in brackets, and one that may be repeated ends in dots."""
    return (argument.metavar if argument.required else f"[{argument.metavar}]") + "..." * (argument.nargs < 0)


def spelling(parameter):
    names = parameter.opts if parameter.param_type_name == "option" else [""]
    return ", ".join(f"`{' '.join(filter(None, [name, parameter.metavar]))}`" for name in names)


def meaning(parameter):
    has_default = parameter.default is not None and parameter.default is not False
    return parameter.help + (f" By default `{parameter.default}`." if has_default else "")
