//! Renders a model's template within limits, because it is a program that comes with the weights.
//!
//! minijinja's fuel bounds a run's steps and the bytes that it makes. It does not bound recursion along
//! a chain of operators, or along a value that a loop has nested. So chains have a limit here, and a
//! run gets a stack as deep as its fuel could nest. Nor does fuel bound printing or comparing a list
//! that holds itself twice at each level, so a run has a deadline too.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use minijinja::machinery::{Token, tokenize};
use minijinja::{Environment, ErrorKind, Value};

/// The longest that llama.cpp collects has 156 KB.
const LONGEST_SOURCE: usize = 256 << 10;
const LONGEST_CHAIN: usize = 2000;
/// An instruction costs one unit of fuel, and so do each 64 bytes that it makes.
const FUEL: usize = 200_000;
const FUEL_FOR_A_MESSAGE: usize = 2000;
/// Most runs need no more, and so take little address space for their stack.
const FIRST_FUEL: usize = 16_000;
const STACK_FOR_CHAINS: usize = 16 << 20;
const STACK_FOR_FUEL: usize = 1 << 10;
const LONGEST_OUTPUT: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct BoundedTemplate {
    pub(super) source: Arc<str>,
    /// A run that missed its deadline cannot be stopped, so no other is started beside it.
    runaway: Mutex<Option<JoinHandle<bool>>>,
}

impl BoundedTemplate {
    pub(super) fn new(source: String) -> Self {
        Self { source: source.into(), runaway: Mutex::default() }
    }

    /// The limits grow with the conversation, of which `messages` has each turn's length in bytes.
    pub(super) fn render(
        &self,
        mut jinja: Environment<'static>,
        context: &Value,
        messages: &[usize],
    ) -> Result<String, String> {
        check_source(&jinja, &self.source)?;
        let bytes: usize = messages.iter().sum();
        let (mut fuel, most_fuel) =
            (FIRST_FUEL, FUEL + FUEL_FOR_A_MESSAGE * messages.len() + bytes / 2);
        let text = loop {
            jinja.set_fuel(Some(fuel as u64));
            let (jinja, source, context) = (jinja.clone(), self.source.clone(), context.clone());
            let render = move || {
                jinja
                    .render_str(&source, context)
                    .map_err(|error| (error.kind(), error.to_string()))
            };
            match self.run(STACK_FOR_CHAINS + STACK_FOR_FUEL * fuel, render)? {
                Ok(text) => break text,
                Err((ErrorKind::OutOfFuel, _)) if fuel < most_fuel => {
                    fuel = most_fuel.min(4 * fuel);
                }
                Err((ErrorKind::OutOfFuel, _)) => {
                    return Err(format!("it takes more than the limit of {fuel} steps"));
                }
                Err((_, problem)) => return Err(problem),
            }
        };
        match LONGEST_OUTPUT + 4 * bytes + 256 * messages.len() {
            most if text.len() > most => {
                Err(format!("it writes {} bytes, and the limit is {most}", text.len()))
            }
            _ => Ok(text),
        }
    }

    fn run<T: Send + 'static>(
        &self,
        stack: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, String> {
        let too_slow = || format!("it takes more than the limit of {DEADLINE:?}");
        let runaway = || self.runaway.lock().unwrap_or_else(PoisonError::into_inner);
        if runaway().as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Err(too_slow());
        }
        let (sender, result) = mpsc::channel();
        let thread =
            (thread::Builder::new().stack_size(stack).spawn(move || sender.send(work()).is_ok()))
                .map_err(|error| format!("it needs a stack of {stack} bytes: {error}"))?;
        result.recv_timeout(DEADLINE).map_err(|error| match error {
            RecvTimeoutError::Timeout => {
                *runaway() = Some(thread);
                too_slow()
            }
            RecvTimeoutError::Disconnected => "minijinja gave up".into(),
        })
    }
}

fn check_source(jinja: &Environment, source: &str) -> Result<(), String> {
    if source.len() > LONGEST_SOURCE {
        return Err(format!("it has {} bytes, and the limit is {LONGEST_SOURCE}", source.len()));
    }
    let (mut operators, mut branches) = (0, 0);
    // The parser reports what the tokenizer cannot read.
    for (token, _) in tokenize(source, false, jinja.syntax().clone()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => operators = 0,
            Token::Ident("elif") => branches += 1,
            // A long list or table nests nothing.
            Token::Str(_)
            | Token::String(_)
            | Token::Int(_)
            | Token::Float(_)
            | Token::Comma
            | Token::Colon => {}
            _ => operators += 1,
        }
        if operators.max(branches) > LONGEST_CHAIN {
            return Err(format!(
                "it has over {LONGEST_CHAIN} operators and names in one tag, or `elif` in all"
            ));
        }
    }
    Ok(())
}
