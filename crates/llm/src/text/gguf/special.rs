//! Which tokens end an answer, and which are control tokens. Many files leave that partly unsaid, so
//! llama.cpp knows some by their text, and these are its rules.

use super::{Role, Token};

const STOPS: &[&str] = &[
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|call|>",
    "<|calls|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eot_id|>",
    "<|flush|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
    "_<EOT>",
];

/// The marks for filling in the middle of code: the key that may name each, whether it ends an answer, and
/// its texts.
pub(super) const INFILL: [(&str, bool, &[&str]); 6] = [
    (
        "fim_pre_token_id",
        false,
        &[
            "<|fim_prefix|>",
            "<fim-prefix>",
            "<fim_prefix>",
            "<｜fim▁begin｜>",
            "<PRE>",
            "▁<PRE>",
            "<|code_prefix|>",
        ],
    ),
    (
        "fim_suf_token_id",
        false,
        &[
            "<|fim_suffix|>",
            "<fim-suffix>",
            "<fim_suffix>",
            "<｜fim▁hole｜>",
            "<SUF>",
            "▁<SUF>",
            "<|code_suffix|>",
        ],
    ),
    (
        "fim_mid_token_id",
        false,
        &[
            "<|fim_middle|>",
            "<fim-middle>",
            "<fim_middle>",
            "<｜fim▁end｜>",
            "<MID>",
            "▁<MID>",
            "<|code_middle|>",
        ],
    ),
    ("fim_pad_token_id", true, &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    (
        "fim_rep_token_id",
        true,
        &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"],
    ),
    ("fim_sep_token_id", true, &["<|file_sep|>"]),
];

/// They part gpt-oss's thinking from its answer, and so must show in its text.
const SHOWN: &[&str] = &["<|channel|>", "<|constrain|>", "<|message|>", "<|start|>"];

/// Corrects the tokens' roles, and returns the stop tokens. The file names some of those, and maybe some of
/// the marks of [`INFILL`].
pub(super) fn settle(
    tokens: &mut [Token],
    mut stops: Vec<u32>,
    infill: [Option<u32>; 6],
) -> Vec<u32> {
    // Only short texts that begin with one of these can be special, which spares looking at most.
    let candidates = (0..)
        .zip(&*tokens)
        .filter(|(_, it)| matches!(it.text.first(), Some(b'<' | b'[' | b'_' | 0xe2)));
    let candidates = Vec::from_iter(candidates.map(|(id, token): (u32, _)| (id, token.text)));
    let find =
        |text: &&str| candidates.iter().find(|(_, own)| *own == text.as_bytes()).map(|&(id, _)| id);
    let mut set = |id: u32, role| tokens[id as usize].role = role;

    for ((_, is_stop, texts), named) in INFILL.into_iter().zip(infill) {
        let found = texts.iter().find_map(find).filter(|_| named.is_none());
        found.into_iter().for_each(|id| set(id, Role::Control));
        stops.extend(named.or(found).filter(|_| is_stop));
    }
    for id in STOPS.iter().filter_map(find) {
        set(id, Role::Control);
        stops.push(id);
    }
    SHOWN.iter().filter_map(find).for_each(|id| set(id, Role::Added));

    // In gpt-oss the first only ends a part of an answer, and in Gemma 4 the second is just HTML.
    let has = |texts: &[&str]| texts.iter().all(|text| find(text).is_some());
    let exceptions = [
        (
            "<|end|>",
            Role::Added,
            has(&["<|return|>", "<|call|>"]) || has(&["<|calls|>", "<|flush|>"]),
        ),
        ("</s>", Role::Normal, has(&["<|tool_response>"])),
    ];
    for (text, role, applies) in exceptions {
        if let Some(id) = find(&text).filter(|_| applies) {
            set(id, role);
            stops.retain(|&stop| stop != id);
        }
    }
    stops
}

#[cfg(test)]
mod tests {
    use super::{Role, Token, settle};

    /// The stop tokens, and the control tokens, among some that a file calls added.
    fn settled(texts: &'static str) -> [String; 2] {
        let texts = Vec::from_iter(texts.split(' '));
        let mut tokens =
            Vec::from_iter(texts.iter().map(|it| Token { text: it.as_bytes(), role: Role::Added }));
        let stops = settle(&mut tokens, Vec::new(), [None; 6]);
        let those = |keep: &dyn Fn(usize) -> bool| {
            Vec::from_iter((0..texts.len()).filter(|&id| keep(id)).map(|id| texts[id])).join(" ")
        };
        [those(&|id| stops.contains(&(id as u32))), those(&|id| tokens[id].role == Role::Control)]
    }

    #[test]
    fn tokens_are_known_by_their_text_and_their_company() {
        let stops = "<|fim_pad|> <|repo_name|> <|file_sep|> <|im_end|>";
        let qwen =
            settled("<|fim_prefix|> <|fim_pad|> <|repo_name|> <|file_sep|> <|im_end|> <tool_call>");
        assert_eq!(qwen, [stops.to_owned(), format!("<|fim_prefix|> {stops}")]);
        assert_eq!(settled("<|end|> </s>"), ["<|end|> </s>"; 2]);
        assert_eq!(settled("<|end|> <|return|> <|call|> <|channel|>"), ["<|return|> <|call|>"; 2]);
        assert_eq!(settled("</s> <|tool_response>"), ["<|tool_response>"; 2]);
    }
}
