"""Parsing of the species in a resource name such as "hallmark_mouse"."""

from cellplasticity.errors import InputError

_SPECIES = ("human", "mouse")


def split_species(name: str) -> tuple[str, str | None]:
    """Return (the lower-case `name` without its species, the species or None)."""
    species = next((species for species in _SPECIES if species in name), None)
    return name.replace(species or "", ""), species


def require_species(species: str | None, name: str, description: str) -> str:
    if species is None or species not in _SPECIES:
        raise InputError(
            f"The {description} {name!r} needs a species, and the gene names do not tell whether they are human or "
            f"mouse. Write {name}_human or {name}_mouse, or give a file."
        )
    return species
