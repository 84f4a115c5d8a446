"""Client subcommands and options. Only the selected subcommand's handler is imported."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pkgutil import resolve_name

from corral.client.errors import APIError, ClientError
from corral.client.files import decode_argument
lazy from corral.client.connection import create_connection
lazy from corral.client.printing import print_json, print_stderr

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130


def add_client_commands(
    add_command: Callable[[str, str], ArgumentParser], parse_count: Callable[[str], int]
) -> None:
    def add_subcommand(
        name: str, handler: str, summary: str, *, in_project: bool = True
    ) -> ArgumentParser:
        command = add_command(name, summary)
        command.set_defaults(handler=f"corral.client.{handler}")
        command.add_argument("--json", action="store_true", help="print JSON")
        if in_project:
            command.add_argument("--project", type=decode_argument, help="a project's name or id")
        server = command.add_argument_group("connection options")
        server.add_argument("--url", help="default: CORRAL_URL, or the local stack's URL")
        server.add_argument("--token", help="default: CORRAL_TOKEN, or the local owner token")
        server.add_argument("--data-dir", metavar="DIR", help="the local stack's data directory")
        return command

    apply = add_subcommand("apply", "agents:apply_files", "Create or update agents from YAML files")
    apply.add_argument("files", nargs="+", metavar="FILE", help="- is standard input")
    apply.add_argument(
        "--dry-run", action="store_true", help="show the changes without applying them"
    )

    export = add_subcommand("export", "agents:export_agents", "Print agents as YAML")
    export.add_argument(
        "names", nargs="*", type=decode_argument, metavar="AGENT", help="names or ids; default: all"
    )

    add_subcommand("agents", "agents:list_agents", "List agents")

    state = add_subcommand("state", "state:print_state", "List an agent's state, or print a value")
    state.add_argument("agent", type=decode_argument, help="a name or ID")
    selection = state.add_mutually_exclusive_group()
    selection.add_argument("key", nargs="?", type=decode_argument, help="print this key's value")
    selection.add_argument("--prefix", type=decode_argument, help="list the keys with this prefix")
    state.add_argument("--limit", type=parse_count, default=100, help="default: %(default)s")

    clear_state = add_subcommand("clear-state", "state:clear_state", "Delete an agent's state")
    clear_state.add_argument("agent", type=decode_argument, help="a name or ID")
    selection = clear_state.add_mutually_exclusive_group(required=True)
    selection.add_argument("key", nargs="?", type=decode_argument, help="delete this key")
    selection.add_argument("--all", action="store_true", help="delete every key")

    run = add_subcommand("run", "runs:start_run", "Start a run of an agent")
    run.add_argument("agent", type=decode_argument, help="a name or id")
    run.add_argument("--input", help="JSON, @FILE, or - for standard input")
    run.add_argument("--subject", type=decode_argument, default="", help="such as a customer id")
    run.add_argument("--follow", action="store_true", help="show its steps until it ends")

    follow = add_subcommand(
        "follow", "runs:follow_run", "Show a run's steps until it ends", in_project=False
    )
    follow.add_argument("run", help="the run id")

    logs = add_subcommand("logs", "runs:print_log", "Print a run's log", in_project=False)
    logs.add_argument("run", help="the run id")
    logs.add_argument("--follow", action="store_true", help="keep printing until the run ends")

    runs = add_subcommand("runs", "runs:list_runs", "List runs, newest first")
    runs.add_argument("agent", nargs="?", type=decode_argument, help="a name or id")
    runs.add_argument("--status", help="such as failed")
    runs.add_argument("--subject", type=decode_argument, help="such as a customer id")
    runs.add_argument("--parent", help="a run id, to list its children")
    runs.add_argument("--limit", type=parse_count, default=20, help="default: %(default)s")

    cancel = add_subcommand("cancel", "runs:cancel_run", "Cancel an active run", in_project=False)
    cancel.add_argument("run", help="the run id")
    cancel.add_argument("--reason", type=decode_argument, default="")

    attention = add_subcommand(
        "attention", "interrupts:list_interrupts", "List requests awaiting your response"
    )
    attention.add_argument("--run", help="only the requests of this run")

    approve, reject = (
        add_subcommand(name, "interrupts:answer_interrupts", summary, in_project=False)
        for name, summary in (("approve", "Approve requests"), ("reject", "Reject requests"))
    )
    for command in (approve, reject):
        command.add_argument("requests", nargs="*", metavar="ID", help="from `corral attention`")
        command.add_argument("--run", help="answer every open request of this run")
        command.add_argument(
            "--note", type=decode_argument, default="", help="a note for the agent"
        )
    for option, summary in (
        ("--value", "the value for a request for input"),
        ("--arguments", "the arguments that replace those of a gated call"),
        ("--document", "the title and body to publish, and the revision that you read"),
    ):
        approve.add_argument(option, metavar="JSON", help=f"{summary}: JSON, @FILE or -")


def run_client_command(options: Namespace) -> int:
    """Run the handler in `options`, and return the exit code."""
    try:
        return (
            resolve_name(options.handler)(create_connection(options.url, options.token), options)
            or 0
        )
    except ClientError as error:
        if options.json:
            print_json(error.problem if isinstance(error, APIError) else {"detail": str(error)})
        for line in str(error).splitlines():
            print_stderr(f"corral: {line}")
        return EXIT_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        # Redirect stdout, or the flush at interpreter exit would raise BrokenPipeError again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_ERROR
