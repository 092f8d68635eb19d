"""The built-in sources and methods: one entry each, imported only when used."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.gw.masses import MASS_COORDINATES
from popstudy.popsim.pulsars.spin import P_PDOT_COORDINATES


@dataclass(frozen=True)
class Entry:
    """A built-in source or method, with the metadata that the commands use.

    Attributes
    ----------
    function
        Its location, as `module:function` inside popstudy.
    citations
        The bibliography keys of the works to cite.
    fixed
        Whether a source gives the same catalogue in every replicate.
    default_for
        The kind of catalogue for which this is the default method of `fit` and `audit`.
    no_interval_options
        The options that skip a method's intervals, when only its labels are needed.
    count_option
        The option that fixes a method's number of clusters.
    """

    function: str
    _: KW_ONLY
    citations: tuple[str, ...] = ()
    fixed: bool = False
    default_for: Literal["points", "samples"] | None = None
    no_interval_options: Mapping[str, Any] = field(default_factory=dict)
    count_option: str | None = None


_MANDEL, _IGOSHEV = ("Mandel et al. 2017",), ("Igoshev & Popov 2013",)
_MixtureEntry = partial(Entry, no_interval_options={"draws": 0})

SOURCES = {
    "binaries": Entry("popsim.gw.binaries:simulate_binaries", citations=_MANDEL),
    "mergers": Entry("popsim.gw.mergers:simulate_mergers"),
    "pulsars": Entry("popsim.pulsars.source:simulate_pulsars", citations=_IGOSHEV),
    "gaussians": Entry("popsim.synthetic.gaussians:simulate_gaussians"),
    "shapes": Entry("popsim.synthetic.shapes:simulate_shapes"),
    "file": Entry("popsim.readers.source:read_file", fixed=True),
    "fit": Entry("studies.fit.mocks:from_fit"),
}

METHODS = {
    "kmeans": Entry("clustering.methods.kmeans:fit_kmeans", count_option="clusters"),
    "water-filling": Entry(
        "clustering.methods.binned:fit_water_filling", citations=_MANDEL, count_option="clusters"
    ),
    "binned-gp": Entry(
        "clustering.methods.binned:fit_binned_gp", citations=_MANDEL, default_for="samples"
    ),
    "gmm-ks": _MixtureEntry("clustering.methods.gmm:fit_gmm_ks", citations=_IGOSHEV),
    "gmm-bic": _MixtureEntry("clustering.methods.gmm:fit_gmm_bic", count_option="components"),
    "gmm-calibrated": _MixtureEntry("clustering.methods.gmm:fit_gmm_calibrated"),
    "gmm-xd": _MixtureEntry("clustering.methods.gmm:fit_gmm_xd"),
    "gmm-modes": _MixtureEntry("clustering.methods.gmm:fit_gmm_modes", default_for="points"),
    "hierarchical": Entry(
        "inference.hierarchical.method:fit_hierarchical",
        citations=("Talbot & Thrane 2018",),
        no_interval_options={"draws": 200},
    ),
    "gap-test": Entry("clustering.modes.gap_test:run_gap_test"),
    "dip-test": Entry(
        "inference.unimodality.methods:run_dip_test", citations=("Hartigan & Hartigan 1985",)
    ),
    "likelihood-ratio": Entry("inference.unimodality.methods:run_likelihood_ratio_test"),
    "bic-rule": Entry("inference.unimodality.methods:apply_bic_rule", citations=("Schwarz 1978",)),
    "ashman-rule": Entry(
        "inference.unimodality.methods:apply_ashman_rule", citations=("Ashman et al. 1994",)
    ),
}

DEFAULT_METHODS = {entry.default_for: name for name, entry in METHODS.items() if entry.default_for}

# The methods and options that `audit` tries, with a fixed cluster count, to reproduce labels.
SURROGATE_METHODS: list[tuple[str, dict[str, Any]]] = [
    ("kmeans", {}),
    ("kmeans", {"standardise": True}),
    ("gmm-bic", {}),
]

# The method that fits the smooth model of `audit --null`, and its option that names the model.
NULL_METHOD = ("hierarchical", "population")

# By a catalogue's first two coordinates. Each is (catalogue, clustering, ax) -> ax.
FIGURES: dict[tuple[str, ...], str] = {
    MASS_COORDINATES: "studies.figures.catalogues.binaries:plot_masses",
    P_PDOT_COORDINATES: "studies.figures.catalogues.pulsars:plot_p_pdot",
}

# By the class name that fit.json stores.
DENSITIES = {
    "MixtureDensity": "clustering.mixtures.density:MixtureDensity",
    "BinnedDensity": "clustering.binned.density:BinnedDensity",
    "ParametricDensity": "inference.hierarchical.density:ParametricDensity",
}


def get_default_method(catalogue: Catalogue) -> str:
    """Return the name of the default method for points or for posterior samples."""
    return DEFAULT_METHODS["points" if catalogue.samples is None else "samples"]
