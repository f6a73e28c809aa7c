//! Times the layers and ResNet-50 on resident tensors, in turn with cuDNN, and sweeps the tiles.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::journal::{Absent, Output, Step, Verdict};
use crate::layers::{LAYERS, Layer, bench_conv, with_commas};
use crate::made_up::ResNet;
use crate::{Kit, Scale};

pub const RESNET: &str = "ResNet-50";
/// The exit code of a script where there is no PyTorch with CUDA.
const NO_PEER: i32 = 3;

/// Who ran it, and which layer or network.
type Key = (String, String);

#[derive(Default)]
pub struct Timings {
    /// One for each round. The peer is `cudnn f32` or `cudnn tf32`.
    seconds: BTreeMap<Key, Vec<f64>>,
    /// By the direct count.
    operations: BTreeMap<String, f64>,
    /// The sweep's fastest, with its seconds.
    best_tiles: BTreeMap<Key, (String, f64)>,
    /// Each target's, in GFLOP/s.
    pub peaks: BTreeMap<String, f64>,
    lacks_peer: bool,
}

/// In software they have one small image, and a sixteenth of the channels.
pub fn layers(scale: Scale) -> Vec<Layer> {
    let shrunk = |(name, [_, c, h, w, k, r, s], [stride, pad, dilation, groups]): Layer| {
        let [c, k, groups] = [c, k, groups].map(|count| count.div_ceil(16));
        (name, [1, c, h.min(20), w.min(20), k, r, s], [stride, pad, dilation, groups])
    };
    match scale {
        Scale::Card => LAYERS.into(),
        Scale::Software => LAYERS.map(shrunk).into(),
        Scale::Thin => vec![shrunk(LAYERS[1])],
    }
}

pub fn number(report: &Value, name: &str) -> Result<f64> {
    report[name].as_f64().with_context(|| format!("{report} lacks {name}"))
}

/// A `script` of the kit's that times PyTorch, for so many seconds `each` time.
pub fn peer(kit: &Kit, on: &'static str, script: &str, each: f64) -> Step<'static> {
    let device = if kit.targets.iter().any(|target| target.is_card) { "cuda" } else { "cpu" };
    let mut command = Command::new(&kit.options.python);
    command.arg("-B").arg(kit.folder.join(script)).args([device, &each.to_string()]);
    Step { on, name: "timing".into(), command, seconds: 90 }
}

pub fn peer_has_succeeded(output: &Output) -> Result<String> {
    ensure!(output.code() != Some(NO_PEER), Absent(output.last_words().into()));
    output.succeeded()?;
    Ok(format!("{} timings; {}", output.json_lines().len(), output.last_words()))
}

impl Timings {
    pub fn median(&self, who: &str, what: &str) -> Option<f64> {
        let mut all = self.seconds.get(&(who.into(), what.into()))?.clone();
        all.sort_by(f64::total_cmp);
        Some(all[(all.len() - 1) / 2].midpoint(all[all.len() / 2]))
    }

    pub fn share_of_peak(&self, target: &str, what: &str) -> Option<f64> {
        Some(
            self.operations.get(what)?
                / self.median(target, what)?
                / 1e9
                / self.peaks.get(target)?,
        )
    }

    pub fn best_tile(&self, target: &str, layer: &str) -> Option<&(String, f64)> {
        self.best_tiles.get(&(target.into(), layer.into()))
    }

    pub fn add_round(&mut self, kit: &Kit) -> Result<()> {
        let (resnet, each) =
            (ResNet::at(kit.scale), if kit.scale == Scale::Card { 0.15 } else { 0.01 });
        for target in kit.targets {
            let layers = layers(kit.scale).into_iter().map(|(name, sizes, geometry)| {
                (name, kit.convoy_on(target, &bench_conv(sizes, geometry)))
            });
            let mut network =
                kit.convoy_on(target, &format!("bench classify --batch {}", resnet.batch));
            network.arg("--model").arg(&kit.resnet);
            for (name, mut command) in layers.chain([(RESNET, network)]) {
                command.args(["--resident", "--seconds", &each.to_string()]);
                kit.journal.run(target.step(format!("timing {name}"), command, 45), |output| {
                    output.succeeded()?;
                    let report = output.json_lines().pop().context("it printed no timing")?;
                    let seconds = match name {
                        RESNET => resnet.batch as f64 / number(&report, "images_per_s")?,
                        _ => number(&report, "seconds")?,
                    };
                    self.operations.insert(name.into(), number(&report, "gflops")? * 1e9 * seconds);
                    self.seconds
                        .entry((target.name.clone(), name.into()))
                        .or_default()
                        .push(seconds);
                    Ok(format!("{:.3} ms", seconds * 1e3))
                })?;
            }
        }
        if self.lacks_peer { Ok(()) } else { self.add_peer(kit, &resnet, each) }
    }

    /// One process times everything, because PyTorch takes seconds to start.
    fn add_peer(&mut self, kit: &Kit, resnet: &ResNet, each: f64) -> Result<()> {
        let mut step = peer(kit, "cudnn", "cudnn.py", each);
        let sizes = [&[resnet.batch, resnet.side, resnet.width], resnet.blocks].concat();
        step.command.arg(format!("{RESNET}={}", with_commas(&sizes)));
        for (name, sizes, geometry) in layers(kit.scale) {
            step.command.arg(format!("{name}={},{}", with_commas(&sizes), with_commas(&geometry)));
        }
        let verdict = kit.journal.run(step, |output| {
            for line in output.json_lines() {
                let text = |name: &str| line[name].as_str().unwrap_or_default().to_owned();
                let key = (format!("cudnn {}", text("precision")), text("name"));
                self.seconds.entry(key).or_default().push(number(&line, "seconds")?);
            }
            peer_has_succeeded(output)
        })?;
        self.lacks_peer = verdict == Verdict::Absent;
        Ok(())
    }

    pub fn sweep(&mut self, kit: &Kit) -> Result<()> {
        kit.journal.append("sweep.tsv", "device\ttarget\tlayer\talgorithm\ttile\tms\tGFLOP/s\n")?;
        for target in kit.targets {
            for (layer, sizes, geometry @ [stride, .., groups]) in layers(kit.scale) {
                let algorithms: &[_] = match target.backend {
                    // A depthwise layer has no tile.
                    _ if groups > 1 => &[],
                    "vulkan" if sizes[5..] == [3, 3] && stride == 1 => &["direct", "winograd"],
                    _ => &["direct"],
                };
                for algorithm in algorithms {
                    let mut command = kit.convoy_on(target, &bench_conv(sizes, geometry));
                    command.args(["--resident", "--seconds", "0.02", "--tile"]);
                    match target.backend {
                        "vulkan" => {
                            command.args([&kit.options.vulkan_tiles, "--algorithm", algorithm])
                        }
                        _ => command.arg("all"),
                    };
                    let step = target.step(format!("sweeping {layer}, {algorithm}"), command, 45);
                    kit.journal.run(step, |output| {
                        let mut rows = String::new();
                        for line in output.json_lines() {
                            let (tile, seconds) = (
                                line["tile"].as_str().unwrap_or_default(),
                                number(&line, "seconds")?,
                            );
                            rows += &[&target.device.name, &target.name, layer, algorithm, tile]
                                .join("\t");
                            rows += &format!(
                                "\t{:.4}\t{:.1}\n",
                                seconds * 1e3,
                                number(&line, "gflops")?
                            );
                            if self
                                .best_tile(&target.name, layer)
                                .is_none_or(|best| seconds < best.1)
                            {
                                let best = (format!("{algorithm} {tile}"), seconds);
                                self.best_tiles.insert((target.name.clone(), layer.into()), best);
                            }
                        }
                        kit.journal.append("sweep.tsv", &rows)?;
                        output.succeeded().map(|()| format!("{} tiles", rows.lines().count()))
                    })?;
                }
            }
        }
        Ok(())
    }
}
