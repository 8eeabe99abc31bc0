"""Named blocks of sites, for the group norm."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from streamising.common.settings import matches_any_pattern
from streamising.common.types import Site
from streamising.errors import InputError

Groups = Mapping[str, Site | Sequence[Site]]


def resolve_groups(sites: Sequence[Site], groups: Groups | None) -> dict[str, list[int]]:
    """Return the site indices of each group. Without ``groups``, group the sites by name prefix."""
    if not groups:
        return _group_by_prefix(sites)
    blocks: dict[str, list[int]] = {}
    site_groups: dict[int, str] = {}
    for name, entries in groups.items():
        patterns = tuple(map(str, [entries] if isinstance(entries, str | int) else entries))
        blocks[name] = [k for k, site in enumerate(sites) if matches_any_pattern(site, patterns)]
        if len(blocks[name]) < 2:
            raise InputError(
                f"The group {name!r} has fewer than two of the sites that both recordings share. "
                f"Use names such as {sites[0]!r}, or patterns with *."
            )
        for index in blocks[name]:
            if site_groups.setdefault(index, name) != name:
                raise InputError(
                    f"The site {sites[index]!r} is in the groups {site_groups[index]!r} and "
                    f"{name!r}. Put each site in one group at most."
                )
    return blocks


def _group_by_prefix(sites: Sequence[Site]) -> dict[str, list[int]]:
    """Group by the text before the last separator, as in hall/door, or before a final number."""
    blocks = defaultdict(list)
    for index, site in enumerate(sites):
        if match := re.fullmatch(r"(.+)[/.:_ -].+|(.*\D)\d+", str(site)):
            blocks[match[1] or match[2]].append(index)
    return {name: block for name, block in blocks.items() if 1 < len(block) < len(sites)}
