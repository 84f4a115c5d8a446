"""Start the `corral` command, from a checkout or from an installed wheel."""

import sys
from pathlib import Path


def main() -> None:
    # Other distributions also install `agents` and `config`, so the wheel puts these packages in
    # `corral/apps`, which must be first in `sys.path`.
    package = Path(__file__).resolve().parent
    apps_directory = package / "apps"
    sys.path.insert(0, str(apps_directory if apps_directory.is_dir() else package.parent))

    from corral.cli import main as run_cli

    run_cli()


if __name__ == "__main__":
    main()
