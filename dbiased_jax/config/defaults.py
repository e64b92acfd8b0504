"""Every config field, with the defaults for a user's own data. A field left at None follows the data."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def defaults() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.task = "predcls"  # predcls, sgcls or sgdet

    config.data = data = ConfigDict()
    data.path = ""  # The prepared set, unless --data names one.
    data.generated_images = 0  # Without a prepared set, generate this many scenes in the run folder.
    data.train_on_validation = False  # Also train on the validation images, and skip validation.
    data.boxes_only = False  # In PredCls, train on labels and boxes alone, even if the set has features.
    data.needs_pixels = False  # Refuse a set without box and union features, as the paper's configs do.
    data.flip = False
    data.flip_swaps = ()  # Pairs of predicates that a flip exchanges, as (("left of", "right of"),).
    data.every_relation = True  # A pair with several predicates trains on all, and not on one drawn.
    data.pairs_per_image = 1024
    data.foreground_per_image = 256
    data.background_share = 0.25  # Of the unrelated pairs within those limits. The loss corrects for it.
    data.max_detections = placeholder(int)  # In SGDet, keep only this many of an image's best detections.
    data.resample = False  # BGNN's bi-level resampling, with the next two settings.
    data.resample_threshold = 0.1
    data.resample_drop = 0.9
    data.shapes = placeholder(int)  # How many batch shapes to compile. More shapes mean less padding.

    config.model = model = ConfigDict()
    model.encoder = placeholder(str)  # mlp, or one of the paper's: motifs, vctree, transformer or sg
    model.hidden = 32  # Object states.
    model.embedding_width = 64  # Class embeddings. With word vectors, their width is used.
    model.word_vectors = ""  # A GloVe text file from which class embeddings start.
    model.pair_width = 128  # Union and pair features.
    model.union_hidden = 128  # The hidden layer that makes union features.
    model.union_groups = 1  # Its output layer is split into this many blocks, at that much less cost.
    model.map_width = 32  # Channels to which the feature map is projected before pooling.
    model.feed_forward = 128  # In attention blocks, and in the object classifier of mlp.
    model.heads = 2  # This and the next two are for transformer and sg.
    model.object_layers = 1
    model.edge_layers = 1
    model.dropout = 0.1  # In attention and refining blocks, and where objects are classified.
    model.pair_dropout = 0.1  # In the hidden layer of union features, and before the predicate classifiers.
    model.layout_noise = 0.15  # The spread of the noise that training adds to a pair's layout.
    model.role_gain = 1.0  # Initial scale of the layer that gives objects their subject and object roles.
    model.refine_pairs = True  # One more block on each pair, which the paper lacks. Not for sg or tde.
    model.frequency_bias = False  # On small sets this table leaks the training labels.

    config.loss = loss = ConfigDict()
    loss.method = "dbiased"  # dbiased, single (one classifier), tde or cogtree
    loss.weighting = "isf"  # none, if, isf or ief
    loss.beta = placeholder(float)  # For ief.
    loss.counts = ()  # (predicate, count) pairs to weigh by in place of the data's own counts.
    loss.tail_threshold = placeholder(float)  # Predicates with fewer training samples form the tail...
    loss.tail = ()  # ...unless they are named here.
    loss.kl_weight = 0.5
    loss.regularizer = "head"  # head, hard, hard_logits or tail
    loss.kl_background = True  # Whether the background class takes part in the KL term.
    loss.kl_background_pair_weight = 1.0  # The weight of unrelated pairs in the KL term.
    loss.stop_gradient = True  # Whether the teacher is shielded from the KL term's gradient.
    loss.cogtree_run = ""  # A trained unweighted run, from whose mistakes CogTree's hierarchy is built...
    loss.cogtree = ""  # ...or that hierarchy, as JSON lists of predicate names.

    config.optimizer = optimizer = ConfigDict()
    optimizer.name = "muon"  # muon (with AdamW outside the hidden layers), adamw or sgd
    optimizer.learning_rate = 0.008  # As used: it is not multiplied by the batch size.
    optimizer.momentum = 0.9
    optimizer.weight_decay = placeholder(float)  # Biases and the frequency table do not decay.
    optimizer.sam_radius = placeholder(float)  # A second pass takes the gradient this far uphill; 0 is off.
    optimizer.clip_norm = 5.0
    optimizer.warmup_steps = placeholder(int)
    optimizer.schedule = "cosine"  # cosine, constant, or plateau: a tenth when validation stalls.

    config.train = train = ConfigDict()
    train.batch_size = 16  # Images in a step, over all devices.
    train.epochs = 8.0
    train.least_steps = placeholder(int)  # A small set gets more epochs, to reach these.
    train.steps = placeholder(int)  # Overrides both.
    train.validate_every = placeholder(int)
    train.checkpoint_every = placeholder(int)
    train.monitor = placeholder(str)  # The validation figure to follow: Mean, or score_wtd for Open Images.
    train.keep = "best"  # The weights to test and predict with: best or latest.
    train.warm_start = ""  # A run or export to take the first weights from. Classes carry over by name.

    config.evaluate = evaluate = ConfigDict()
    evaluate.batch_size = 32  # Most images on a device at once. It changes no result.
    evaluate.zero_shot = ""  # A fixed list of triplets for zR, in place of those that training lacks.
    evaluate.join = True  # Predict with the mean of the two classifiers, and not the re-weighted one alone.
    evaluate.logit_adjustment = 0.0  # Divides probabilities by the training frequencies to this power.
    evaluate.balance = placeholder(float)  # The default of --balance, from 0 (for R) to 1 (for mR).
    evaluate.auto_balance = True  # Without that, take the balance that was best on validation, if any.
    evaluate.balance_per_image = True  # Leans to mR where an image seems to have more related pairs...
    evaluate.usual_pairs = placeholder(float)  # ...than the mean training image. Not in SGDet.
    return config.lock()
