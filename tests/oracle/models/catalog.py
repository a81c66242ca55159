"""The architectures under test, as plain data, so that listing them needs no torch."""

from typing import Any, NamedTuple


class Spec(NamedTuple):
    """The name of a builder in `oracle.models`, the model it builds, and its keyword arguments."""

    builder: str
    model: str
    options: dict[str, Any]


def _spec(builder: str, model: str, **options: Any) -> Spec:
    return Spec(builder, model, options)


# At the usual initial scale attention is nearly uniform, which would hide a wrong score.
_LAYERS = dict(hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=96, initializer_range=0.1)
_TEXT = dict(_LAYERS, vocab_size=128, pad_token_id=0, bos_token_id=1, eos_token_id=2)
_GROUPED = dict(_TEXT, num_key_value_heads=2, head_dim=16)
_PATCHES = dict(_LAYERS, image_size=32, patch_size=8)
_GPT = dict(vocab_size=128, n_embd=64, n_layer=2, n_head=4, initializer_range=0.1, bos_token_id=1, eos_token_id=2)
_T5 = dict(vocab_size=128, d_model=64, d_kv=16, d_ff=96, num_layers=2, num_heads=4)
_SEQ2SEQ = dict(
    d_model=64,
    encoder_layers=2,
    decoder_layers=2,
    encoder_attention_heads=4,
    decoder_attention_heads=4,
    encoder_ffn_dim=96,
    decoder_ffn_dim=96,
    init_std=0.1,
)
_TOKENS = dict(vocab_size=128, pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1)
_WAVE = dict(
    _LAYERS,
    vocab_size=32,
    conv_dim=(16, 16, 16),
    conv_kernel=(10, 3, 2),
    conv_stride=(5, 2, 2),
    num_conv_pos_embeddings=16,
    num_conv_pos_embedding_groups=4,
)

NAMED = {
    "resnet50": _spec("torchvision_model", "resnet50"),
    "mobilenet_v3_small": _spec("torchvision_model", "mobilenet_v3_small"),
    "efficientnet_b0": _spec("torchvision_model", "efficientnet_b0"),
    "convnext_tiny": _spec("torchvision_model", "convnext_tiny"),
    "swin_t": _spec("torchvision_model", "swin_t", side=128),
    "deeplabv3_mobilenet_v3_large": _spec("torchvision_model", "deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "vit": _spec("image_transformer", "ViTModel", **_PATCHES),
    "bert": _spec("text_model", "BertModel", **_TEXT),
    "gpt2": _spec("text_model", "GPT2LMHeadModel", **_GPT),
    "t5": _spec("text_to_text", "T5ForConditionalGeneration", **_T5),
    "llama": _spec("text_model", "LlamaForCausalLM", **dict(_GROUPED, num_hidden_layers=32)),
    "whisper": _spec(
        "speech_to_text",
        "WhisperForConditionalGeneration",
        num_mel_bins=16,
        max_source_positions=24,
        max_target_positions=64,
        **_SEQ2SEQ,
        **_TOKENS,
    ),
    "wav2vec2": _spec("waveform_model", "Wav2Vec2ForCTC", **_WAVE),
}

FURTHER = {
    "densenet121": _spec("torchvision_model", "densenet121"),
    "googlenet": _spec("torchvision_model", "googlenet", aux_logits=False, init_weights=True, transform_input=True),
    "shufflenet_v2": _spec("torchvision_model", "shufflenet_v2_x0_5"),
    "squeezenet": _spec("torchvision_model", "squeezenet1_1", dynamic_sides=True),
    "regnet_y": _spec("torchvision_model", "regnet_y_400mf"),
    "lraspp": _spec("torchvision_model", "lraspp_mobilenet_v3_large", weights_backbone=None, dynamic_sides=True),
    "mobilevit": _spec("timm_model", "mobilevit_xxs"),
    "levit": _spec("timm_model", "levit_128s", img_size=64),
    "maxvit": _spec("timm_model", "maxvit_rmlp_pico_rw_256", img_size=64),
    "coatnet": _spec("timm_model", "coatnet_nano_rw_224", img_size=64),
    "edgenext": _spec("timm_model", "edgenext_xx_small"),
    "efficientvit": _spec("timm_model", "efficientvit_b0"),
    "poolformer": _spec("timm_model", "poolformer_s12"),
    "pvt_v2": _spec("timm_model", "pvt_v2_b0"),
    "xcit": _spec("timm_model", "xcit_nano_12_p16_224", depth=2),
    "convnext_v2": _spec("timm_model", "convnextv2_atto"),
    "nfnet": _spec("timm_model", "test_nfnet"),
    "tf_efficientnet_lite": _spec("timm_model", "tf_efficientnet_lite0"),
    "eva02": _spec("timm_model", "eva02_tiny_patch14_224", side=56, img_size=56, depth=2),
    "beit": _spec("image_transformer", "BeitModel", use_relative_position_bias=True, **_PATCHES),
    "dinov2": _spec("image_transformer", "Dinov2Model", side=48, **_PATCHES),
    "clip_vision": _spec("image_transformer", "CLIPVisionModel", **_PATCHES),
    "siglip_vision": _spec("image_transformer", "SiglipVisionModel", **_PATCHES),
    "segformer": _spec("image_transformer", "SegformerForSemanticSegmentation", side=64, initializer_range=0.1),
    "swin_v2": _spec(
        "image_transformer", "Swinv2Model", image_size=32, embed_dim=16, depths=(2, 2), num_heads=(2, 4), window_size=4
    ),
    "sam_vision": _spec(
        "image_transformer",
        "SamVisionModel",
        output_channels=8,
        window_size=3,
        global_attn_indexes=[1],
        mlp_dim=32,
        **_PATCHES,
    ),
    "yolos": _spec(
        "image_transformer", "YolosForObjectDetection", num_detection_tokens=5, **dict(_PATCHES, image_size=(48, 64))
    ),
    "detr": _spec(
        "image_transformer",
        "DetrForObjectDetection",
        side=64,
        num_queries=5,
        backbone_config=dict(
            model_type="resnet", embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"]
        ),
        **_SEQ2SEQ,
    ),
    "roberta": _spec("text_model", "RobertaModel", **_TEXT),
    "distilbert": _spec("text_model", "DistilBertModel", vocab_size=128, dim=64, n_layers=2, n_heads=4, hidden_dim=96),
    "albert": _spec("text_model", "AlbertModel", embedding_size=16, **_TEXT),
    "deberta_v2": _spec(
        "text_model",
        "DebertaV2Model",
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        **_TEXT,
    ),
    "mpnet": _spec("text_model", "MPNetModel", **_TEXT),
    "modernbert": _spec("text_model", "ModernBertModel", local_attention=4, cls_token_id=1, sep_token_id=2, **_TEXT),
    "clip_text": _spec("text_model", "CLIPTextModel", **_TEXT),
    "mistral": _spec("text_model", "MistralForCausalLM", sliding_window=4, **_GROUPED),
    "qwen3": _spec("text_model", "Qwen3ForCausalLM", **_GROUPED),
    "gemma2": _spec("text_model", "Gemma2ForCausalLM", sliding_window=4, **_GROUPED),
    "phi": _spec("text_model", "PhiForCausalLM", **_TEXT),
    "gpt_neox": _spec("text_model", "GPTNeoXForCausalLM", **_TEXT),
    "gptj": _spec("text_model", "GPTJForCausalLM", rotary_dim=8, **_GPT),
    "opt": _spec("text_model", "OPTForCausalLM", ffn_dim=96, word_embed_proj_dim=32, init_std=0.1, **_TEXT),
    "bloom": _spec("text_model", "BloomForCausalLM", **_TEXT),
    "falcon": _spec("text_model", "FalconForCausalLM", **_TEXT),
    "mixtral": _spec("text_model", "MixtralForCausalLM", num_local_experts=4, **_GROUPED),
    "qwen2_moe": _spec(
        "text_model",
        "Qwen2MoeForCausalLM",
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        shared_expert_intermediate_size=32,
        experts_implementation="batched_mm",
        **_GROUPED,
    ),
    "gpt_oss": _spec(
        "text_model", "GptOssForCausalLM", num_local_experts=4, num_experts_per_tok=2, sliding_window=4, **_GROUPED
    ),
    "mamba2": _spec(
        "text_model", "Mamba2ForCausalLM", state_size=4, num_heads=8, head_dim=16, n_groups=1, chunk_size=4, **_TEXT
    ),
    "llama4": _spec(
        "text_model",
        "Llama4ForCausalLM",
        num_local_experts=4,
        intermediate_size_mlp=96,
        attention_chunk_size=4,
        no_rope_layer_interval=2,
        **_GROUPED,
    ),
    "fnet": _spec("token_model", "FNetModel", **_TEXT),
    "rwkv": _spec("token_model", "RwkvForCausalLM", dynamic_length=False, **_TEXT),
    "stft_front_end": _spec("signal_model", "front_end", size=400, hop=160, mels=20),
    "convbert": _spec("text_model", "ConvBertModel", embedding_size=64, **_TEXT),
    "bart": _spec("text_to_text", "BartForConditionalGeneration", **_SEQ2SEQ, **_TOKENS),
    "marian": _spec("text_to_text", "MarianMTModel", **_SEQ2SEQ, **_TOKENS),
    "hubert": _spec("waveform_model", "HubertModel", feat_extract_norm="layer", do_stable_layer_norm=True, **_WAVE),
    "wavlm": _spec("waveform_model", "WavLMModel", **_WAVE),
    "wav2vec2_conformer": _spec("waveform_model", "Wav2Vec2ConformerModel", **_WAVE),
}

# torch.export cannot capture these, so they go through the Python package.
PACKED = {
    "packed_lstm": _spec("signal_model", "tagger", layer="LSTM"),
    "packed_gru": _spec("signal_model", "tagger", layer="GRU"),
}

PRETRAINED = {
    "pretrained_resnet18": _spec("pretrained_timm", "resnet18.a1_in1k"),
    "pretrained_minilm": _spec("pretrained_encoder", "sentence-transformers/all-MiniLM-L6-v2"),
    "pretrained_whisper": _spec("pretrained_whisper", "openai/whisper-tiny"),
    "pretrained_distilgpt2": _spec("pretrained_cached_decoder", "distilbert/distilgpt2"),
}


# Built by `oracle.models.detectors`. torch.export cannot capture them, so only the Python client exports them.
DETECTORS = {
    # A grey image ends with no proposal here, and in the next two with proposals but no detection.
    "faster_rcnn": _spec("rcnn", "FasterRCNN", rpn_score_thresh=0.55, box_score_thresh=0.4),
    "mask_rcnn": _spec("rcnn", "MaskRCNN", box_score_thresh=0.4),
    "keypoint_rcnn": _spec("rcnn", "KeypointRCNN", box_score_thresh=0.4),
    "retinanet": _spec("retinanet", "RetinaNet"),
    "ssdlite": _spec("ssdlite", "ssdlite320_mobilenet_v3_large"),
    "yolo_with_nms": _spec("yolo", "yolo11n.yaml"),
}


def _deep(name: str, **depth: int) -> Spec:
    return FURTHER[name]._replace(options=FURTHER[name].options | depth)


# For benchmarks: as many layers as the smallest published model of each architecture has.
DEEP = {
    "roberta_12": _deep("roberta", num_hidden_layers=12),
    "mpnet_12": _deep("mpnet", num_hidden_layers=12),
    "clip_vision_12": _deep("clip_vision", num_hidden_layers=12),
    "hubert_12": _deep("hubert", num_hidden_layers=12),
    "opt_12": _deep("opt", num_hidden_layers=12),
    "marian_6": _deep("marian", encoder_layers=6, decoder_layers=6),
    "qwen3_28": _deep("qwen3", num_hidden_layers=28),
}

# For benchmarks: trained models at their full size.
PUBLISHED = {
    "bert_base": _spec("pretrained_encoder", "google-bert/bert-base-uncased"),
    "distilbert_base": _spec("pretrained_encoder", "distilbert/distilbert-base-uncased"),
    "mpnet_base": _spec("pretrained_encoder", "sentence-transformers/all-mpnet-base-v2"),
    "gpt2_124m": _spec("pretrained_encoder", "openai-community/gpt2"),
    "smollm2_135m": _spec("pretrained_encoder", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    # PyTorch's default exporter fails on T5 with fused attention.
    "flan_t5_small": _spec("pretrained_text_to_text", "google/flan-t5-small", attn_implementation="eager"),
    "microsoft_resnet50": _spec("pretrained_image_model", "microsoft/resnet-50"),
    "vit_base": _spec("pretrained_image_model", "google/vit-base-patch16-224"),
    "dinov2_small": _spec("pretrained_image_model", "facebook/dinov2-small"),
    "detr_resnet50": _spec("pretrained_image_model", "facebook/detr-resnet-50"),
    "whisper_base": _spec("pretrained_whisper", "openai/whisper-base"),
    "wav2vec2_base": _spec("pretrained_waveform_model", "facebook/wav2vec2-base-960h"),
}

GROUPS = {"named": NAMED, "further": FURTHER, "pretrained": PRETRAINED, "published": PUBLISHED}
SPECS = NAMED | FURTHER | PACKED | PRETRAINED | DEEP | PUBLISHED
