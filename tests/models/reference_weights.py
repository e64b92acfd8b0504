"""Arranges the reference networks' tensors as this package's variables."""

import numpy as np

CONTEXT = "context_layer."
# The reference's gate blocks, in our order: input, candidate, output, forget gates, highway, skip.
LSTM_BLOCKS = (0, 2, 3, 1)
HIGHWAY_BLOCKS = (0, 2, 3, 1, 4, 5)
UP_BLOCKS = (0, 4, 1, 2, 3, 5)
DOWN_BLOCKS = (0, 3, 1, 2, 4)


def reorder(values, blocks):
    parts = np.split(values, len(blocks), axis=-1)
    return np.concatenate([parts[block] for block in blocks], axis=-1)


class Translation:
    def __init__(self, weights, case):
        self.weights, self.case = weights, case
        self.decodes = case["mode"] != "predcls"

    def in_our_order(self, values, *parts):
        """Rows for the named parts, as [features; embedding; context]."""
        widths = {"features": "box_feature_dim", "embedding": "embed_dim", "context": "hidden_dim"}
        split = dict(
            zip(parts, np.split(values, np.cumsum([self.case[widths[part]] for part in parts])), strict=False)
        )
        return np.concatenate([split[part] for part in widths if part in split])

    def reorder_inputs(self, layer, *parts):
        layer["kernel"] = self.in_our_order(layer["kernel"], *parts)

    def linear(self, name):
        kernel = self.weights[f"{name}.weight"]
        return {"kernel": kernel.reshape(len(kernel), -1).T, "bias": self.weights[f"{name}.bias"]}

    def norm(self, name):
        return {"scale": self.weights[f"{name}.weight"], "bias": self.weights[f"{name}.bias"]}

    def average(self, name):
        return {"mean": self.weights[name], "updates": np.float32(1)}

    def running(self, name):
        return {"mean": self.average(f"{name}.running_mean"), "variance": self.average(f"{name}.running_var")}

    def gates(self, inputs, states):
        return {
            "input": inputs,
            "state_kernel": np.concatenate([state["kernel"] for state in states]),
            "state_bias": np.stack([state["bias"] for state in states]),
        }

    def reordered(self, layer, blocks):
        return {key: reorder(values, blocks) for key, values in layer.items()}

    def chain_lstm(self, name):
        def direction(suffix):
            def layer(kind):
                kernel, bias = (
                    self.weights[f"{name}.{part}_{kind}_l0{suffix}"] for part in ("weight", "bias")
                )
                return self.reordered({"kernel": kernel.T, "bias": bias}, LSTM_BLOCKS)

            return self.gates(layer("ih"), [layer("hh")])

        return {"first": direction(""), "second": direction("_reverse")}

    def tree_cell(self, prefix, input_name, state_names, blocks):
        gates, skip = self.reordered(self.linear(prefix + input_name), blocks), self.linear(prefix + "px")
        inputs = {key: np.concatenate([gates[key], skip[key]], axis=-1) for key in gates}
        return self.gates(
            inputs, [self.reordered(self.linear(prefix + name), blocks) for name in state_names]
        )

    def tree_lstm(self, name):
        prefix = f"{name}.multi_layer_lstm.0.treeLSTM_%s.treeLSTM."
        return {
            "first": self.tree_cell(
                prefix % "foreward", "ioffux", ["ioffuh_left", "ioffuh_right"], UP_BLOCKS
            ),
            "second": self.tree_cell(prefix % "backward", "iofux", ["iofuh"], DOWN_BLOCKS),
        }

    def decoder(self, gates, output_name):
        width, kernel = self.case["embed_dim"], gates["input"]["kernel"]
        gates["input"]["kernel"] = kernel[:-width]
        output = self.linear(f"{CONTEXT}decoder_rnn.{output_name}")
        return {
            "gates": gates,
            "from_label": {"kernel": kernel[-width:]},
            "embedding": {"table": self.weights[f"{CONTEXT}decoder_rnn.obj_embed.weight"]},
            "output_kernel": output["kernel"],
            "output_bias": output["bias"],
        }

    def recurrent_position(self):
        name = f"{CONTEXT}pos_embed"
        params = {"input": self.linear(f"{name}.0"), "norm": self.norm(f"{name}.1")}
        return params | {"output": self.linear(f"{name}.2")}, {"norm": self.running(f"{name}.1")}

    def motifs(self):
        position, averages = self.recurrent_position()
        params = {
            "position": position,
            "object_lstm": self.chain_lstm(f"{CONTEXT}obj_ctx_rnn"),
            "edge_lstm": self.chain_lstm(f"{CONTEXT}edge_ctx_rnn"),
            "object_output": self.linear(f"{CONTEXT}lin_obj_h"),
            "edge_output": self.linear(f"{CONTEXT}lin_edge_h"),
        }
        if self.decodes:
            inputs = self.reordered(self.linear(f"{CONTEXT}decoder_rnn.input_linearity"), HIGHWAY_BLOCKS)
            state = self.reordered(self.linear(f"{CONTEXT}decoder_rnn.state_linearity"), HIGHWAY_BLOCKS[:5])
            params["decoder"] = self.decoder(self.gates(inputs, [state]), "out_obj")
        return params, {"position": averages}

    def vctree(self):
        position, averages = self.recurrent_position()
        layers = {
            "features": "obj_reduce",
            "embeddings": "emb_reduce",
            "box": "box_embed.0",
            "overlap": "overlap_embed.0",
            "summary": "score_pre",
            "as_column": "score_sub",
            "as_row": "score_obj",
        }
        links = {ours: self.linear(CONTEXT + theirs) for ours, theirs in layers.items()}
        norms = {f"{part}_norm": f"{CONTEXT}{part}_embed.1" for part in ("box", "overlap")}
        links |= {ours: self.norm(theirs) for ours, theirs in norms.items()}
        unit, classes = self.linear(f"{CONTEXT}vision_prior"), self.case["object_classes"]
        links |= {"kernel": unit["kernel"][:, 0], "bias": unit["bias"]}
        links["class_prior"] = self.weights[f"{CONTEXT}bi_freq_prior.weight"].reshape(classes, classes)
        params = {
            "position": position,
            "links": links,
            "object_lstm": self.tree_lstm(f"{CONTEXT}obj_ctx_rnn"),
            "edge_lstm": self.tree_lstm(f"{CONTEXT}edge_ctx_rnn"),
        }
        if self.decodes:
            cell = self.tree_cell(f"{CONTEXT}decoder_rnn.decoderLSTM.", "iofux", ["iofuh"], DOWN_BLOCKS)
            params["decoder"] = self.decoder(cell, "out")
        return params, {"position": averages, "links": {ours: self.running(n) for ours, n in norms.items()}}

    def stack(self, kind, layers):
        params = {"input": self.linear(f"{CONTEXT}lin_{kind}")}
        for index in range(layers):
            attention, forward = (
                f"{CONTEXT}context_{kind}.layer_stack.{index}.{part}." for part in ("slf_attn", "pos_ffn")
            )
            params[f"block_{index}"] = {
                "query": self.linear(attention + "w_qs"),
                "key": self.linear(attention + "w_ks"),
                "value": self.linear(attention + "w_vs"),
                "mix": self.linear(attention + "fc"),
                "feed_forward": {
                    "input_norm": self.norm(attention + "layer_norm"),
                    "expand": self.linear(forward + "w_1"),
                    "contract": self.linear(forward + "w_2"),
                    "output_norm": self.norm(forward + "layer_norm"),
                },
            }
        return params

    def transformer(self):
        edge_stack = self.stack("edge", self.case["edge_layers"])
        self.reorder_inputs(edge_stack["input"], "features", "context", "embedding")
        params = {
            "position": {
                "input": self.linear(f"{CONTEXT}bbox_embed.0"),
                "output": self.linear(f"{CONTEXT}bbox_embed.3"),
            },
            "object_stack": self.stack("obj", self.case["object_layers"]),
            "edge_stack": edge_stack,
        }
        if self.decodes:
            params["classifier"] = self.linear(f"{CONTEXT}out_obj")
        return params, {}

    def variables(self):
        model = self.case["model"]
        encoder, encoder_averages = getattr(self, self.case.get("context", model))()
        for direction in encoder.get("edge_lstm", {}).values():
            self.reorder_inputs(direction["input"], "embedding", "features", "context")
        joined = self.linear("post_cat.0" if model == "tde" else "post_cat")
        subject, object_ = np.split(joined["kernel"], 2)
        table = self.weights["freq_bias.obj_baseline.weight"]
        params = {
            "input_embedding": {"table": self.weights[f"{CONTEXT}obj_embed1.weight"]},
            "label_embedding": {"table": self.weights[f"{CONTEXT}obj_embed2.weight"]},
            "encoder": encoder,
            "roles": {"split": self.linear("post_emb")},
            "pair_network": {
                "projection": {
                    "subject": {"kernel": subject, "bias": joined["bias"]},
                    "object": {"kernel": object_},
                }
            },
            "frequency_bias": {"reweighted_bias": np.pad(table, ((0, 1), (0, 0)))},
        }
        heads = {
            "motifs": ["rel_compress"],
            "vctree": ["ctx_compress"],
            "transformer": ["rel_compress", "ctx_compress"],
            "tde": ["ctx_compress", "vis_compress"],
        }
        params |= {
            f"head_{index}": {"reweighted": self.linear(name)} for index, name in enumerate(heads[model])
        }
        averages = {"encoder": encoder_averages}
        if model == "tde":
            params["pair_network"] |= {
                "layout_input": self.linear("spt_emb.0"),
                "layout_output": self.linear("spt_emb.2"),
            }
            averages["pair_network"] = {"typical_layout": {"average": self.average("untreated_spt")}}
            typical = self.average(f"{CONTEXT}untreated_edg_feat")
            typical["mean"] = self.in_our_order(typical["mean"], "embedding", "features")
            averages["typical_appearance"] = {"average": typical}
        return {"params": params, "averages": averages}
