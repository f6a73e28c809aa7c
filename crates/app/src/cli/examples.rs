//! The examples at the end of each command's help.

use clap::Command;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// A command shows those that begin with it. `MODEL` stands for that constant.
const EXAMPLES: &[&str] = &[
    "convoy generate --model MODEL --prompt 'Why is the sky blue?'",
    "mpirun -n 4 convoy generate --model model.gguf --prompts prompts.jsonl --json",
    "convoy generate --model model.gguf --prompts prompts.jsonl --json --output answers.jsonl --resume",
    "convoy generate --model MODEL --prompt-file letter.txt --json-schema address.json",
    "convoy serve --model MODEL",
    "mpirun -n 4 convoy serve --model model.gguf --host 0.0.0.0 --api-key SECRET",
    "convoy chat --model MODEL",
    "mpirun -n 3 convoy chat --model model.gguf --split 2,1,1",
    "convoy tokenize --model model.gguf < text.txt",
    "convoy perplexity --model model.gguf text.txt",
    "mpirun -n 4 convoy w2v train corpus.txt --output vectors.bin",
    "convoy w2v train corpus/ --output vectors.bin --checkpoint run.ckpt --report run.html",
    "convoy w2v train corpus.txt --output model.bin --phrases --subwords 3,6",
    "convoy w2v train news.txt --init vectors.bin --output updated.bin",
    "convoy w2v similar vectors.bin king",
    "convoy w2v similar vectors.bin king woman --negative man",
    "convoy w2v similar vectors.bin --json < queries.txt",
    "convoy w2v analogy vectors.bin man king woman",
    "convoy w2v eval vectors.bin questions-words.txt",
    "mpirun -n 2 convoy conv --input x.npy --filter w.npy --output y.npy --pad 1",
    "mpirun -n 4 convoy classify --model microsoft/resnet-50 photos/",
    "convoy classify --model microsoft/resnet-50 photos/ --top 1 --json --features features.npy",
    "convoy classify --model vit.onnx --files-from list.txt --output results.csv --resume",
    "mpirun -n 4 convoy infer --model model.onnx --input x.npy --output y.npy",
    "convoy infer --model bert.onnx --input input_ids=ids.npy attention_mask=mask.npy --output y.npy",
    "mpirun --host a,b convoy devices",
    "convoy devices --check",
    "convoy devices --check --backend cuda --precision tf32 --tile all",
    "convoy bench llm --model model.gguf --threads 2",
    "convoy bench conv --shape 8,64,56,56,64,3,3 --pad 1",
    "convoy bench classify --model microsoft/resnet-50 --batch 8",
    "convoy bench infer --model model.onnx --batch 8",
    "mpirun --host a,b convoy bench comm",
    "convoy bench sched",
    "convoy completions bash > ~/.local/share/bash-completion/completions/convoy",
    "convoy completions zsh > ~/.zfunc/_convoy",
];

/// The main help has only the first example of these.
const MAIN_JOBS: [&str; 4] = ["generate", "w2v train", "conv", "classify"];

/// `name` is that of `command`, such as `w2v train`, and empty for the program itself.
pub fn add_to(command: Command, name: &str) -> Command {
    let examples = match name {
        "" => Vec::from_iter(MAIN_JOBS.into_iter().filter_map(|job| of(job).next())),
        name => of(name).collect(),
    };
    let help = format!("Examples:\n  {}", examples.join("\n  ").replace("MODEL", MODEL));
    command.after_help(help).mut_subcommands(|inner| {
        let name = format!("{name} {}", inner.get_name());
        add_to(inner, name.trim_start())
    })
}

fn of(name: &str) -> impl Iterator<Item = &'static str> {
    let call = format!("convoy {name} ");
    EXAMPLES.iter().copied().filter(move |example| format!("{example} ").contains(&call))
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory, Parser};

    use super::{EXAMPLES, add_to};
    use crate::cli::Cli;

    #[test]
    fn every_example_parses() {
        for example in EXAMPLES {
            let call = example[example.find("convoy").unwrap()..].split(['<', '>']).next().unwrap();
            let pieces = call.split('\'').enumerate();
            let words = pieces.flat_map(|(index, piece)| match index % 2 {
                0 => piece.split_whitespace().collect(),
                _ => vec![piece],
            });
            assert_eq!(Cli::try_parse_from(words).err().map(|error| error.to_string()), None);
        }
    }

    #[test]
    fn every_command_has_one() {
        fn check(command: &Command) {
            assert!(command.get_after_help().unwrap().to_string().contains("convoy"), "{command}");
            command.get_subcommands().for_each(check);
        }
        check(&add_to(Cli::command(), ""));
    }
}
