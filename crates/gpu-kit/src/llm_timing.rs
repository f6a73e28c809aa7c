//! Times a model of Llama-3-8B's shape in Q4_K_M, and then PyTorch's prefill and a plain copy.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::layers::with_commas;
use crate::made_up_llama::Llama;
use crate::timing::{number, peer, peer_has_succeeded};
use crate::{Kit, Scale};

/// In tokens a second, each the median of its process's runs.
#[derive(Default)]
pub struct LlmTimings {
    /// By the target's name.
    pub prefill: BTreeMap<String, f64>,
    pub decode: BTreeMap<String, f64>,
    /// Of 32 sequences together.
    pub batched: BTreeMap<String, f64>,
    /// PyTorch's, in bf16.
    pub peer_prefill: Option<f64>,
    /// The decoding that would use all of the bandwidth that PyTorch's copy had.
    pub decode_limit: Option<f64>,
}

impl LlmTimings {
    pub fn measure(kit: &Kit) -> Result<Self> {
        let (llama, mut own) = (Llama::to_time(kit.scale), Self::default());
        let file = llama.save("Q4_K_M", kit.scratch).context("cannot write the made-up model")?;
        let [prompt, new, repeats] =
            if kit.scale == Scale::Card { [512, 128, 5] } else { [9, 2, 1] };
        let jobs = [format!("--prompt-tokens {prompt}"), "--prompt-tokens 0 --sequences 32".into()];
        for target in kit.llm_targets() {
            let names = ["one sequence", "32 sequences"]
                .into_iter()
                .take(if kit.scale == Scale::Thin { 1 } else { 2 });
            for (name, flags) in names.zip(&jobs) {
                let mut command = kit.llm_on(target, &format!("bench llm --gpu-layers 99 {flags}"));
                command.args(["--new-tokens", &new.to_string(), "--repeats", &repeats.to_string()]);
                command.arg("--model").arg(&file.path);
                kit.journal.run(target.step(format!("timing {name}"), command, 60), |output| {
                    output.succeeded()?;
                    let report = output.json_lines().pop().context("it printed no timing")?;
                    let prefill = number(&report, "prompt_tokens_per_s").ok();
                    own.prefill.extend(prefill.map(|rate| (target.name.clone(), rate)));
                    let decode = number(&report, "generated_tokens_per_s")?;
                    let rates = if prefill.is_some() { &mut own.decode } else { &mut own.batched };
                    rates.insert(target.name.clone(), decode);
                    Ok(format!("it decodes {decode:.1} tokens a second"))
                })?;
            }
        }

        let mut step = peer(
            kit,
            "pytorch",
            "torch_llama.py",
            if kit.scale == Scale::Card { 0.3 } else { 0.01 },
        );
        step.command.args([prompt.to_string(), with_commas(&llama.sizes())]);
        kit.journal.run(step, |output| {
            for line in output.json_lines() {
                let limit =
                    number(&line, "copied_bytes_per_s").map(|rate| rate / file.step_bytes as f64);
                own.decode_limit = own.decode_limit.or(limit.ok());
                own.peer_prefill = own.peer_prefill.or(number(&line, "prompt_tokens_per_s").ok());
            }
            peer_has_succeeded(output)
        })?;
        Ok(own)
    }
}
