//! Which crate may use which, as `docs/architecture.md` has it.

use anyhow::{Result, bail};
use serde_json::Value;

/// The workspace's crates that each may use. `app` may use all.
const LAYERS: &[(&str, &[&str])] = &[
    ("comm", &[]),
    ("sched", &[]),
    ("cpu-kernels", &[]),
    ("draft", &[]),
    ("hub", &["draft"]),
    ("npy", &[]),
    ("gguf", &[]),
    ("text", &[]),
    ("journal", &[]),
    ("walk", &[]),
    ("web", &[]),
    ("pretrained", &["hub", "text"]),
    ("conv", &["sched", "cpu-kernels"]),
    ("cuda", &["conv"]),
    ("vulkan", &["conv", "draft"]),
    ("conv-cuda", &["conv", "cuda"]),
    ("conv-vulkan", &["conv", "vulkan"]),
    ("dealer", &["comm", "sched", "draft"]),
    ("conv-dist", &["conv", "dealer", "draft", "npy", "comm", "sched"]),
    ("graph", &["conv", "comm", "sched", "cpu-kernels"]),
    ("graph-gpu", &["graph", "sched", "cpu-kernels"]),
    ("graph-cuda", &["graph", "graph-gpu", "conv-cuda", "cuda"]),
    ("graph-vulkan", &["graph", "graph-gpu", "conv-vulkan", "vulkan"]),
    (
        "backends",
        &["graph-cuda", "graph-vulkan", "graph", "conv-cuda", "conv-vulkan", "conv", "comm"],
    ),
    ("llm", &["graph", "gguf", "pretrained", "hub", "text", "comm", "sched", "cpu-kernels"]),
    ("api", &["llm", "journal"]),
    ("serve", &["api", "llm", "web"]),
    ("arrays", &["graph", "dealer", "conv", "comm", "sched"]),
    ("onnx", &["arrays", "graph", "conv", "hub"]),
    (
        "vision",
        &[
            "onnx",
            "arrays",
            "graph",
            "conv",
            "pretrained",
            "hub",
            "text",
            "walk",
            "journal",
            "comm",
            "sched",
        ],
    ),
    ("word-vectors", &["text", "npy", "comm", "sched", "cpu-kernels"]),
    ("w2v-pipeline", &["word-vectors", "text", "walk", "web", "comm", "sched", "cpu-kernels"]),
    ("gpu-kit", &["conv", "npy", "test-support"]),
    ("test-support", &[]),
    ("xtask", &[]),
];

/// Outside packages that only the given crates may name.
const CONFINED: &[(&str, &[&str])] = &[
    ("mpi", &["comm"]),
    ("encoding_rs", &["text"]),
    ("encoding_rs_io", &["text"]),
    ("tokio", &["web", "serve"]),
    ("rayon", &["app"]),
    ("anyhow", &["app", "gpu-kit", "xtask"]),
];

/// `metadata` is what `cargo metadata --no-deps` prints.
pub fn check(metadata: &Value) -> Result<()> {
    for package in list(&metadata["packages"]) {
        let user = short_name(package);
        let mut turns_on_mpi =
            list(&package["features"]["default"]).any(|feature| feature == "mpi");
        for dependency in list(&package["dependencies"]).filter(|used| used["kind"] != "dev") {
            let used = short_name(dependency);
            let allowed = if dependency["path"].is_null() {
                look_up(CONFINED, used).is_none_or(|users| users.contains(&user))
            } else {
                user == "app" || look_up(LAYERS, user).is_some_and(|below| below.contains(&used))
            };
            if !allowed {
                bail!("{user} may not use {used}: see docs/architecture.md and {}", file!());
            }
            turns_on_mpi |= used == "mpi" && dependency["optional"] != true
                || list(&dependency["features"]).any(|feature| feature == "mpi");
        }
        if turns_on_mpi && user != "app" {
            bail!("{user} turns MPI on, which only app may do");
        }
    }
    Ok(())
}

fn look_up(
    table: &[(&str, &'static [&'static str])],
    name: &str,
) -> Option<&'static [&'static str]> {
    table.iter().find(|(key, _)| *key == name).map(|&(_, names)| names)
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn short_name(package: &Value) -> &str {
    package["name"].as_str().unwrap_or_default().trim_start_matches("convoy-")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn allows(user: &str, dependency: Value) -> bool {
        super::check(&json!({ "packages": [{ "name": user, "dependencies": [dependency] }] }))
            .is_ok()
    }

    #[test]
    fn only_the_listed_edges_are_allowed() {
        assert!(allows("convoy-graph", json!({ "name": "convoy-comm", "path": "p" })));
        assert!(!allows("convoy-comm", json!({ "name": "convoy-graph", "path": "p" })));
        assert!(!allows("convoy-new", json!({ "name": "convoy-comm", "path": "p" })));
        assert!(allows("convoy-comm", json!({ "name": "mpi", "optional": true })));
        assert!(!allows("convoy-comm", json!({ "name": "mpi", "optional": false })));
        assert!(!allows("convoy-llm", json!({ "name": "mpi", "optional": true })));
        let with_mpi = json!({ "name": "convoy-comm", "path": "p", "features": ["mpi"] });
        assert!(!allows("convoy-llm", with_mpi));
    }
}
