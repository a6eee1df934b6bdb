"""The network and the decoder that a model's settings describe."""

from pyg_sage.nn import SAGENet, WeightedSAGEConv
from pyg_sage.nn.decoders import Decoder, DistMultDecoder, DotDecoder, LabelDecoder, MLPDecoder
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.settings import Settings


def new_network(s: Settings, width: int | None, outputs: int | None) -> SAGENet:
    """With no `width`, it follows an encoder, which does the input dropout."""
    net = SAGENet(
        width or s.hidden,
        s.hidden,
        len(s.fanouts),
        outputs,
        s.dropout,
        s.head,
        input_dropout=s.input_dropout if width else 0.0,
        norm=None if s.norm == "none" else s.norm,
        residual=s.residual,
        act=None if s.act == "none" else s.act,
        last_act=s.last_act,
        aggr=s.aggr,
        normalize=s.normalize,
        q_act=None if s.q_act == "none" else s.q_act,
        bias=s.project,
        project=s.project,
        root_scale=1.0 if s.project else s.root_scale,
    )
    for conv in net.modules():
        if isinstance(conv, WeightedSAGEConv) and s.project:
            conv.W.weight.data[:, conv.aggr_channels :] *= s.root_scale
    return net


def new_decoder(settings: Settings, shape: Shape) -> Decoder | None:
    if shape.num_classes is not None:
        return LabelDecoder(settings.hidden, shape.num_classes) if shape.on_pairs else None
    if settings.decoder == "dot":
        return DotDecoder()
    return (MLPDecoder if settings.decoder == "mlp" else DistMultDecoder)(settings.hidden)
