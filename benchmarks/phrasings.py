"""Ways to say each goal that no policy is trained on, and that nothing was tuned on.

They are model-labelled: a language model wrote them. `{}` stands for the variation's colour or drawer.
"""

HELD_OUT = {
    "reach_target": (
        "head over to the {} orb",
        "tap the ball that's coloured {}",
        "could you position your hand at the {} sphere?",
        "the {} ball is the one I want you to approach",
        "find the {} marker and go there",
        "extend the arm until it meets the {} ball",
    ),
    "pick_and_lift": (
        "fetch the {} cuboid and hoist it to the hovering ball",
        "the {} brick needs to go up to the green sphere",
        "could you elevate the {} piece to the marker?",
        "snatch the block that's coloured {} and keep it at the goal",
        "get hold of the {} box, then move it up to the ball",
        "I want the {} cube held at the floating spot",
    ),
    "open_drawer": (
        "tug the {} drawer towards you",
        "I need something from the {} drawer, so get it open",
        "could you draw out the cabinet's {} compartment?",
        "yank on the {} handle",
        "the {} drawer is the one that should be opened",
        "unshut the {} tray of the dresser",
    ),
}
WORDS = {
    "reach_target": (("blue",), ("yellow",), ("green",)),
    "pick_and_lift": (("blue",), ("yellow",), ("purple",)),
    "open_drawer": (("top", "topmost"), ("middle", "midmost"), ("bottom", "bottommost")),
}
"""For the variations from 1. The second words are in no training sentence."""


def held_out(task: str, variation: int) -> list[str]:
    words = WORDS[task][variation - 1]
    return [phrasing.format(words[i % len(words)]) for i, phrasing in enumerate(HELD_OUT[task])]
