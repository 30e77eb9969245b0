"""Universal sparse autoencoders: the concepts a model shares across languages, models and modalities."""

__version__ = "0.1.0"

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Each name is imported on first use, so that `import usae` does not wait for torch.
_HOMES = {
    "Corpus": "corpora.corpus",
    "load_corpus": "corpora.load",
    "Activations": "activations.views",
    "collect": "activations.collect",
    "load_model": "activations.models",
    "TrainConfig": "sae.config",
    "UniversalSAE": "exchange.trained",
    "load": "exchange.trained",
    "train": "exchange.train",
    "evaluate": "analysis.evaluation",
    "FeatureIndex": "analysis.features",
    "SearchIndex": "analysis.search",
    "explore": "analysis.explorer",
    "language_bias": "analysis.bias",
    "clamp": "analysis.steering",
    "ablate": "analysis.steering",
    "splice": "analysis.steering",
    "loss_recovered": "analysis.steering",
    "attribute": "analysis.attribution",
    "Dictionary": "sae.dictionary",
    "as_sae": "exchange.saelens",
    "to_sae_lens": "exchange.saelens",
    "log_to": "exchange.sharing",
    "View": "activations.origins",
    "stream": "activations.stream",
    "load_images": "corpora.images",
    "shared_features": "analysis.sharing",
    "sweep": "analysis.steering",
    "set_device": "devices",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from .activations.origins import View as View
    from .devices import set_device as set_device
    from .activations.stream import stream as stream
    from .corpora.images import load_images as load_images
    from .analysis.sharing import shared_features as shared_features
    from .analysis.steering import sweep as sweep
    from .activations.collect import collect as collect
    from .activations.models import load_model as load_model
    from .activations.views import Activations as Activations
    from .analysis.attribution import attribute as attribute
    from .analysis.bias import language_bias as language_bias
    from .analysis.evaluation import evaluate as evaluate
    from .analysis.explorer import explore as explore
    from .analysis.features import FeatureIndex as FeatureIndex
    from .analysis.search import SearchIndex as SearchIndex
    from .analysis.steering import ablate as ablate
    from .analysis.steering import clamp as clamp
    from .analysis.steering import loss_recovered as loss_recovered
    from .analysis.steering import splice as splice
    from .corpora.corpus import Corpus as Corpus
    from .corpora.load import load_corpus as load_corpus
    from .exchange.saelens import as_sae as as_sae
    from .exchange.saelens import to_sae_lens as to_sae_lens
    from .exchange.sharing import log_to as log_to
    from .exchange.train import train as train
    from .exchange.trained import UniversalSAE as UniversalSAE
    from .exchange.trained import load as load
    from .sae.config import TrainConfig as TrainConfig
    from .sae.dictionary import Dictionary as Dictionary


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'usae' has no attribute {name!r}")
    return getattr(import_module(f"usae.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
