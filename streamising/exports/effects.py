"""An arrow's effects as complete sentences, for output that has no table."""

from streamising.results.arrow import Arrow


def describe_effects(arrow: Arrow) -> list[str]:
    """Return ``arrow.effects``, with the explained fraction of each excitatory trigger."""
    sentences = list(arrow.effects)
    for index, trigger in enumerate(arrow.triggers):
        if not trigger.is_inhibitory:
            sentences[index] += f"; this explains {trigger.explained_fraction:.0%} of such flips"
    return sentences
