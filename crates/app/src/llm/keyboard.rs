//! Where a chat's turns come from: a terminal, with line editing, or the lines of a pipe or a file.

use std::io::{self, IsTerminal, StdinLock};

use comm::Launch;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use text::Lines;

use crate::console;
use crate::launch::RankContext;

pub enum Turns {
    /// With how many there have been.
    Edited(Box<DefaultEditor>, usize),
    /// With whether somebody may be typing them.
    Piped(Lines<StdinLock<'static>>, bool),
}

impl Turns {
    pub fn open(rank: &RankContext) -> io::Result<Self> {
        if io::stdin().is_terminal() {
            // On the terminal itself, so that standard output has only the answers.
            let config =
                Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true).build();
            return Ok(Self::Edited(
                DefaultEditor::with_config(config).map_err(io::Error::other)?.into(),
                0,
            ));
        }
        // A launcher puts a pipe between the keyboard and rank 0.
        let may_be_typed = Launch::detect().is_some() && !rank.flags.quiet && !rank.flags.json;
        if may_be_typed {
            rank.note(
                "note: the launcher keeps the terminal, so each line is a turn, and Ctrl-C ends the job; \
                 `convoy serve` has a chat page without those limits",
            );
        }
        Ok(Self::Piped(Lines::new(io::stdin().lock()), may_be_typed))
    }
}

/// Each turn, after its number.
impl Iterator for Turns {
    type Item = io::Result<(usize, String)>;

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Edited(editor, count) => loop {
                match editor.readline("> ") {
                    Ok(text) if text.trim().is_empty() => {}
                    Ok(text) => {
                        *count += 1;
                        return Some(Ok((*count, text.trim().into())));
                    }
                    Err(ReadlineError::Interrupted) => console::log("Ctrl-D ends the chat\n"),
                    Err(ReadlineError::Eof) => return None,
                    Err(error) => return Some(Err(io::Error::other(error))),
                }
            },
            Self::Piped(lines, may_be_typed) => {
                let cue = |text| may_be_typed.then(|| console::log(text));
                cue("> ");
                let line = lines.next().or_else(|| cue("\n").and(None))?;
                Some(line.map(|line| (line.number, line.text)))
            }
        }
    }
}
