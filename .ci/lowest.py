"""Prints the lowest version of each dependency that the installed lrexp allows, as requirements for pip."""

from importlib.metadata import requires

from packaging.requirements import Requirement

for requirement in map(Requirement, requires("lrexp") or []):
    if requirement.marker is None:  # not of an extra
        (lowest,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        print(f"{requirement.name}=={lowest}")
