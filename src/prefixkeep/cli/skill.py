"""`skill`: installs the instructions for a coding agent."""

from pathlib import Path

import click

from prefixkeep.cli.console import BadInput, explained, show
from prefixkeep.support.text import printable
from prefixkeep.support.writing import write_file


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace a SKILL.md that differs.")
def skill(folder: Path, force: bool) -> None:
    """Install instructions with which a coding agent finds and fixes edits.

    This writes DIR/SKILL.md. A folder named `skills`, such as .claude/skills, holds a folder for each skill,
    so there it writes DIR/prefixkeep/SKILL.md.
    """
    text = Path(__file__).with_name("SKILL.md").read_text("utf-8")
    target = (folder / "prefixkeep" if folder.absolute().name == "skills" else folder) / "SKILL.md"
    name = printable(str(target))
    with explained(name=str(target)):
        if target.exists() and target.read_text("utf-8-sig", "replace") != text and not force:
            raise BadInput(f"{name} differs from this version's skill. To replace it, add --force")
        target.parent.mkdir(parents=True, exist_ok=True)
        write_file(str(target), text, private=False)
    show(f"Installed {name}. Ask your coding agent to check the project for edits of preserved thinking.\n")
