"""Declaring commands. A command is a signature with help texts; `runner` passes its arguments to the library."""

import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from jaxgen.cli.runner import execute_command, exit_with_error

Declaration = Callable[..., None]


class _SingleValueCommand(TyperCommand):
    """Refuses a repeated option that takes one value. Typer would keep the last value and drop the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(occurrences).items():
            is_switch = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
            if count > 1 and not (parameter.multiple or is_switch or ctx.resilient_parsing):
                flags = "/".join([*parameter.opts, *parameter.secondary_opts])
                exit_with_error(
                    f"{flags} is given {count} times, but takes one value. Give it once. "
                    "Where it takes a list of names, join them with commas."
                )
        return super().parse_args(ctx, args)


class CommandGroup(typer.Typer):
    """The commands under one `name`, such as "eqtl", with a `description` as their help."""

    def __init__(self, name: str, description: str) -> None:
        super().__init__(
            name=name,
            help=description,
            no_args_is_help=True,
            add_completion=False,
            pretty_exceptions_enable=False,
        )

    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, cls=_SingleValueCommand, **options)

    def declare_command(self, *shared: Declaration) -> Callable[[Declaration], Declaration]:
        """Return a decorator that registers a function without a body as a command.

        The command has the function's name, help and parameters, and also the parameters of the `shared` functions.
        """

        def register_command(declaration: Declaration) -> Declaration:
            signatures = map(inspect.signature, (declaration, *shared))
            parameters = [
                parameter for signature in signatures for parameter in signature.parameters.values()
            ]
            context = inspect.Parameter("typer_context", parameters[0].kind, annotation=typer.Context)
            parameters.append(context)
            parameters.sort(key=lambda parameter: parameter.default is not parameter.empty)

            def run_callback(typer_context: Any, **arguments: object) -> None:
                omitted = [x for x in arguments if typer_context.get_parameter_source(x).name == "DEFAULT"]
                command = f"{self.info.name} {declaration.__name__}".removeprefix("jaxgen ")
                execute_command(command, arguments, omitted)

            vars(run_callback)["__signature__"] = inspect.Signature(parameters)
            run_callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
            self.command(declaration.__name__, help=declaration.__doc__)(run_callback)
            return declaration

        return register_command
