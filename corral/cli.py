"""The `corral` command. Subcommands use lazy imports to minimize startup time."""

import argparse
import io
import os
import sys
from functools import partial
from importlib.metadata import version

from django.core.exceptions import ImproperlyConfigured
lazy from django.core.management import execute_from_command_line
lazy from django.db import OperationalError

from config.environment import get_data_dir, load_environment, require_settings
from corral.client.commands import add_client_commands, run_client_command
from corral.stack.errors import StackError
lazy from accounts.keys import record_key_fingerprints
lazy from config.startup import require_valid_configuration
lazy from corral.backup import create_backup, restore_backup
lazy from corral.doctor import run_doctor
lazy from corral.stack import programs
lazy from corral.stack.image import prepare_image
lazy from corral.stack.keys import ensure_keys
lazy from corral.stack.servers import open_installation
lazy from corral.stack.up import run_stack

DESCRIPTION = "Runs AI agents unattended, and shows why each ran, what it did and what it cost."
EPILOG = "Any other command is one of Django's management commands: `corral help` lists them."


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    configure_output_streams()
    parser, commands = build_parser()
    argv = sys.argv[1:] or ["--help"]
    try:
        if argv[0] in commands or argv[0].startswith("-"):
            run_command(parser.parse_args(argv))
        else:
            run_management_command(argv)
    except (ImproperlyConfigured, StackError) as error:
        sys.exit(f"corral: {error}")


def configure_output_streams() -> None:
    """Use UTF-8 under an ASCII locale. In other locales, escape unencodable characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = "utf-8" if stream.encoding == "ascii" else stream.encoding
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def build_parser() -> tuple[argparse.ArgumentParser, set[str]]:
    """Return the parser and the names of its subcommands."""
    parser = argparse.ArgumentParser(prog="corral", description=DESCRIPTION, epilog=EPILOG)
    parser.add_argument("--version", action="version", version=f"corral {version('corral')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    up = add_command("up", "Run all Corral processes on this machine")
    web = add_command("web", "Serve the web interface and the API")
    worker = add_command("worker", "Execute runs in containers")
    add_command("beat", "Run the periodic task scheduler")
    prepare = add_command("prepare", "Migrate the database and create the first owner")
    link = add_command("signin-link", "Print a new one-time sign-in link")
    doctor = add_command("doctor", "Check each dependency, and print a fix for each failure")
    image = add_command("image", "Build or pull a sandbox image if it is missing")
    backup = add_command("backup", "Write the database, files and keys to one archive")
    restore = add_command("restore", "Restore an archive into an empty installation")
    release = add_command("release", "Lift the hold on a restored installation")
    accept_key = add_command("accept-key", "Accept a new key, after the previous key was lost")

    for command in (up, web):
        command.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
        command.add_argument("--port", type=parse_port, default=8000, help="default: %(default)s")
        command.add_argument("--workers", type=parse_count, default=1, help="web processes")
    for command in (up, prepare, link, doctor, backup, restore, release, accept_key):
        command.add_argument(
            "--data-dir", metavar="DIR", help="default: CORRAL_DATA_DIR, or ~/.local/share/corral"
        )
    worker.add_argument(
        "--control", action="store_true", help="run periodic tasks instead; needs no Docker"
    )
    link.add_argument("email", nargs="?", help="default: the first owner")
    image.add_argument(
        "name", nargs="?", help="default: CORRAL_SANDBOX_IMAGE, or the built-in image"
    )
    backup.add_argument("file", help="a new file, or - for standard output")
    restore.add_argument("file", help="an archive, or - for standard input")
    accept_key.add_argument("variable", help="CORRAL_ENCRYPTION_KEY or CORRAL_AUDIT_KEY")
    add_client_commands(add_command, parse_count)
    return parser, set(commands.choices)


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def parse_port(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port number from 1 to 65535")
    return int(text)


def run_command(options: argparse.Namespace) -> None:
    if directory := getattr(options, "data_dir", None):
        os.environ["CORRAL_DATA_DIR"] = directory
    if "handler" in options:
        sys.exit(run_client_command(options))
    if options.command in ("web", "worker", "beat"):
        require_settings()
    match options.command:
        case "up":
            run_stack(options.host, options.port, options.workers)
        case "web":
            programs.run_web(options.host, options.port, options.workers)
        case "worker":
            programs.run_worker(control=options.control)
        case "beat":
            programs.run_beat()
        case "prepare":
            prepare_database()
        case "signin-link":
            run_management_command(["signin_link", *filter(None, [options.email])])
        case "doctor":
            sys.exit(0 if run_doctor() else 1)
        case "image":
            prepare_image(partial(print, flush=True), options.name)
        case "backup":
            create_backup(options.file)
        case "restore":
            restore_backup(options.file)
            print("Restored. Start Corral, which applies any newer migrations.")
        case "release":
            run_with_servers(["release"])
        case "accept-key":
            run_with_servers(["accept_key", options.variable])


def run_with_servers(arguments: list[str]) -> None:
    """Run a management command, whether the local stack is running or stopped."""
    with open_installation(get_data_dir()):
        run_management_command(arguments)


def prepare_database() -> None:
    load_environment()
    if url := os.environ.get("DATABASE_URL"):
        ensure_keys(get_data_dir(), url)
    require_settings()
    require_valid_configuration()
    run_management_command(["migrate", "--no-input", "--skip-checks", "--verbosity=0"])
    record_key_fingerprints()
    run_management_command(["bootstrap"])


def run_management_command(argv: list[str]) -> None:
    # Django would hide a missing setting behind "Unknown command".
    if argv[0] != "help":
        require_settings()
    try:
        execute_from_command_line(["corral", *argv])
    except OperationalError as error:
        if "--traceback" in argv:
            raise
        raise StackError(f"Postgres failed: {error}\nRun `corral doctor` for details.") from error
