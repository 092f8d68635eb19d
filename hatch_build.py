"""Reject a checkout in which the symbolic links are text files."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("popsim", "inference", "clustering", "validation", "studies")


class RequireLinks(BuildHookInterface):
    """A Hatch hook that runs before each build."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Raise unless each of the five packages is linked into the package."""
        for package in PACKAGES:
            if not Path(self.root, "popstudy", package).is_dir():
                raise RuntimeError(
                    f"popstudy/{package} is not a link to {package}/. "
                    "Clone again with: git clone -c core.symlinks=true ..."
                )
