"""A pretrained text encoder of transformers, behind its own pooling."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from shiftsweep.core.datasets.splits import Splits
from shiftsweep.core.models.backbone_weights import open_text_backbone
from shiftsweep.core.models.products import Precision, frozen_arithmetic
from shiftsweep.core.models.text_architecture import FAMILIES, TextArchitecture, plain_config
from shiftsweep.core.seeding import global_stream
from shiftsweep.core.sparsity.cutting import resize
from shiftsweep.errors import InputError, one_line
from shiftsweep.extras import require_extra

# In one pass. Beyond the fewest, its texts are at least that share as long as its longest.
_FEWEST_TOKENS, _MOST_TOKENS, _SIMILAR_LENGTH = 256, 2048, 0.8
# In standard deviations, as for a table's numbers.
_CLIP = 100.0


class TextBackbone(nn.Module):
    """From the rows of `TextArchitecture.tokenize`, as any type of number, to `feature_count` features.

    The embeddings never train, and so are never masked. They are most of a small encoder, and few rows reach each.
    """

    def __init__(
        self,
        architecture: TextArchitecture,
        weights: Mapping[str, Tensor] | None = None,
        frozen: bool = False,
        precision: Precision = None,
        is_cut: bool = False,
    ) -> None:
        """Without `weights` it is a sketch, on the meta device. Only a `frozen` one has a `precision`.

        If it `is_cut`, its weights are smaller than its config says.
        """
        super().__init__()
        self.architecture, self.feature_count = architecture, architecture.width
        self.frozen, self.precision = frozen, precision
        self.network = _create(architecture, weights, is_cut)
        for layer in self.network.modules():
            if isinstance(layer, nn.Embedding):
                layer.requires_grad_(False)

    def forward(self, rows: Tensor) -> Tensor:
        if not torch.equal((ids := rows.long()).to(rows.dtype), rows):
            raise InputError("a text's inputs are token ids, so a method may not mix, scale or perturb them")
        lengths, order = (ids > 0).sum(dim=1).sort(descending=True, stable=True)
        with frozen_arithmetic(rows.device, self.precision) if self.frozen else nullcontext():
            parts = [self._pooled(ids[order[part], :length]) for part, length in _by_length(lengths.tolist())]
        features = torch.cat(parts)[order.argsort()]
        return nn.functional.normalize(features, dim=1) if self.architecture.normalizes else features

    def _pooled(self, ids: Tensor) -> Tensor:
        is_token, padding = ids > 0, self.network.config.pad_token_id or 0
        attended = is_token.index_fill(1, ids.new_zeros(1), True)  # An empty row must attend to something.
        output = self.network(input_ids=torch.where(is_token, ids - 1, padding), attention_mask=attended.long())
        # In bf16 some encoders end in that type, which no cache can hold.
        states: Tensor = (output[0].float() if self.precision else output[0]) * is_token[:, :, None]
        if self.architecture.pooling == "cls":
            return states[:, 0]
        if self.architecture.pooling == "max":
            return states.masked_fill(~attended[:, :, None], -torch.inf).amax(dim=1)
        return states.sum(dim=1) / attended.sum(dim=1, keepdim=True)


class TextFeatures(nn.Module):
    """For rows in which some columns are token ids: each of those gives way to its features.

    `widths` are those of all columns, and `texts` the places of those with token ids. A frozen backbone's `scales` have
    a mean and a factor for each text and feature. Without them, each row's features get mean 0 and variance 1.
    """

    scales: Tensor | None

    def __init__(
        self, backbone: TextBackbone, widths: Sequence[int], texts: Sequence[int], scales: Tensor | None = None
    ) -> None:
        super().__init__()
        self.backbone, self.widths, self.texts = backbone, list(widths), list(texts)
        self.register_buffer("scales", scales)
        self.feature_count = sum(backbone.feature_count if i in texts else width for i, width in enumerate(widths))

    def forward(self, inputs: Tensor) -> Tensor:
        columns = list(inputs.split(self.widths, dim=1))
        for text, place in enumerate(self.texts):
            features = self.backbone(columns[place])
            if self.scales is None:
                features = nn.functional.layer_norm(features, features.shape[1:])
            else:
                mean, factor = self.scales[text]
                features = ((features - mean) * factor).clamp(-_CLIP, _CLIP) * (columns[place][:, :1] > 0)
            columns[place] = features.to(inputs.dtype)
        return torch.cat(columns, dim=1)


def load_text_backbone(name: str, digest: str, frozen: bool = False, precision: Precision = None) -> TextBackbone:
    architecture, path = open_text_backbone(name, digest)
    if torch.get_default_device().type == "meta":
        return TextBackbone(architecture)
    with global_stream(0):
        return TextBackbone(architecture, safetensors.torch.load_file(path), frozen, precision)


def text_features_for(data: Splits) -> TextFeatures:
    """With the pretrained weights of the encoder whose token ids the data has."""
    assert data.token_columns
    assert data.columns
    texts = [place for place, name in enumerate(data.columns) if name in data.token_columns.names]
    backbone = load_text_backbone(data.token_columns.backbone, data.token_columns.digest)
    return TextFeatures(backbone, list(data.columns.values()), texts)


def _by_length(lengths: list[int]) -> Iterator[tuple[slice, int]]:
    """Runs of the falling `lengths`, each with its longest."""
    start = 0
    for end in range(1, len(lengths) + 1):
        longest = max(1, lengths[start])
        tokens = (end + 1 - start) * longest
        if end == len(lengths) or tokens > (
            _MOST_TOKENS if lengths[end] >= _SIMILAR_LENGTH * longest else _FEWEST_TOKENS
        ):
            yield slice(start, end), longest
            start = end


def _create(architecture: TextArchitecture, weights: Mapping[str, Tensor] | None, is_cut: bool) -> Any:
    """The architecture may come from a file that a user hands in, so it can only choose among `FAMILIES`."""
    require_extra("text", "a text encoder")
    import transformers  # Slow to import.

    try:
        settings = plain_config(json.loads(architecture.config))
        kind = getattr(transformers, FAMILIES[settings["model_type"]][0])
        if weights is not None and max(_layer_counts(settings), default=0) > len(weights):
            raise ValueError("it has more layers than there are tensors")
        with _quietly(transformers.logging):
            with torch.device("meta"):
                network = _without_pooler(kind(kind.config_class(**settings)))
            if weights is None:
                return network
            if is_cut:
                resize(network, weights)
                return network
            if sum(weight.numel() for weight in network.parameters()) > sum(map(torch.numel, weights.values())):
                raise ValueError("it has more weights than the file")
            network, found = kind.from_pretrained(
                None,
                config=kind.config_class(**settings),
                state_dict=dict(weights),
                dtype=torch.get_default_dtype(),
                output_loading_info=True,
                # The fused kernels have no second derivative, which a penalty on gradients needs.
                attn_implementation="eager",
                # On a GPU it would download kernels from the Hub, and run them in place of torch's.
                use_kernels=False,
            )
        if missing := sorted(key for key in found["missing_keys"] if not key.startswith("pooler")):
            raise ValueError(f"the file lacks {missing[0]}")
    except Exception as error:  # Its checks of a config have classes of their own.
        raise InputError(f"the encoder's config does not fit its weights ({one_line(error)})") from error
    return _without_pooler(network)


def _layer_counts(settings: dict[str, Any]) -> list[int]:
    return [value for key, value in settings.items() if key.endswith(("layers", "groups")) and isinstance(value, int)]


def _without_pooler(network: Any) -> Any:
    network.pooler = None
    return network


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """It would draw a progress bar, and list the weights of a head that is not used."""
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
