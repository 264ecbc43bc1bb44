"""The `rllib-envs` command as the slim distribution installs it. It works only beside the full package."""

import sys

from rllib_envs.utils.errors import InputError
from rllib_envs.utils.slim import require_full


def main() -> None:
    try:
        require_full("the rllib-envs command")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    from rllib_envs.experiments import cli

    cli.main()


if __name__ == "__main__":
    main()
