"""The morphing methods. A new one is a file here and a line in `METHODS`."""

from raymorph.families import FAMILIES
from raymorph.morphing.method import Method
from raymorph.morphing.methods import improved_mipgan, landmark, mipgan, morcode, morcode_plus, stylegan, wali
from raymorph.pretrained.published import Published

METHODS: dict[str, Method] = {
    "wali": wali.Wali(),
    "landmark": landmark.Landmark(),
    "morcode": morcode.MorCode(),
    "morcode-plus": morcode_plus.MorCodePlus(),
    "stylegan": stylegan.StyleGan(),
    "mipgan": mipgan.Mipgan(),
    "improved-mipgan": improved_mipgan.ImprovedMipgan(),
}
"""Every method by its name, in the order in which reports show them. The first is the default."""

DEFAULT_METHOD = next(iter(METHODS))
BASELINE = next(name for name, method in METHODS.items() if method.is_baseline)
"""The name of the method that detectors are commonly trained on."""


def published_networks() -> dict[str, Published]:
    """The published generators and other networks that methods build on, by their names in `raymorph weights`."""
    networks: dict[str, Published] = {}
    for family in FAMILIES.values():
        networks |= family.published
    for method in METHODS.values():
        networks |= {name: network.published for name, network in method.extra_networks.items()}
    return networks
