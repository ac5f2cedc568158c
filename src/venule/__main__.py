"""The entry point of the `venule` command."""

import sys

INTERRUPTED_EXIT_STATUS = 130
"""128 plus SIGINT, as shells report it."""


def main() -> None:
    """Run the command line in `sys.argv`."""
    try:
        from venule.cli import run_command  # imported here, so that Ctrl-C during start-up prints no traceback

        run_command()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_STATUS)


if __name__ == "__main__":
    main()
