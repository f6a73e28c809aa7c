//! Schemas and tool calls in each family's marks. The model's weights are random, so only the grammar
//! can make its answers right.

use convoy_api::llm::{Checkpoint, LoadOptions, Plan, comm, hub, sched};
use convoy_api::{Endpoint, Refusal, Service, Settings};
use serde_json::{Value, json};
use test_support::made_up_model::{MadeUpModel, Recipe};

/// The first of the tokens for bytes that no answer here has.
const FIRST_SPARE: usize = 3 + 0x80;
const TURNS: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}";

/// Its template mentions the `marks`, each of which is one token.
fn model_with(marks: &[&str], are_special: bool, template: &str) -> MadeUpModel {
    let model = MadeUpModel::new(Recipe::default());
    let mut tokenizer: Value =
        serde_json::from_slice(&std::fs::read(model.file("tokenizer.json")).unwrap()).unwrap();
    for (id, mark) in (FIRST_SPARE..).zip(marks) {
        let vocabulary = tokenizer["model"]["vocab"].as_object_mut().unwrap();
        vocabulary.retain(|_, own| *own != id);
        vocabulary.insert((*mark).into(), id.into());
        let mut added = tokenizer["added_tokens"][0].clone();
        (added["id"], added["content"], added["special"]) =
            (id.into(), json!(mark), are_special.into());
        tokenizer["added_tokens"].as_array_mut().unwrap().push(added);
    }
    std::fs::write(model.file("tokenizer.json"), tokenizer.to_string()).unwrap();
    model.set(
        "tokenizer_config.json",
        "chat_template",
        json!(format!("{{# {} #}}{template}", marks.join(" "))),
    );
    model.set("config.json", "max_position_embeddings", json!(2000));
    model
}

/// Each response, with the text of its prompt.
fn ask(model: &MadeUpModel, bodies: &[Value]) -> Vec<Result<(Value, String), Refusal>> {
    let results = comm::threads::Job::new(1.try_into().unwrap()).run(|comm| {
        let checkpoint = Checkpoint::open(&hub::Hub::from_env(), model.path())?;
        let mut pool = sched::Pool::new(1.try_into().unwrap()).unwrap();
        Plan::new(comm, &checkpoint, &LoadOptions::default())?.load(&mut pool)?.run(|session| {
            let service = Service::new(
                checkpoint.tokenizer()?,
                session.plan().context(),
                Settings::default(),
                |_| (),
            );
            Ok::<_, llm::Error>(Vec::from_iter(bodies.iter().map(|body| {
                let job = service.accept(Endpoint::ChatCompletions, body.clone())?;
                let prompt = service.tokenizer().decode(job.requests[0].prompt())?;
                Ok((job.run(session, &service, |_| Ok::<_, Refusal>(()))?.whole(), prompt))
            })))
        })
    });
    results.unwrap().remove(0).unwrap()
}

fn schema() -> Value {
    let properties = json!({ "size": { "enum": ["S", "L"] }, "hot": { "$ref": "#/$defs/flag" } });
    json!({
        "type": "object", "properties": properties, "required": ["size", "hot"], "additionalProperties": false,
        "$defs": { "flag": { "type": "boolean" } },
    })
}

fn assert_keeps_to_schema(text: &Value) {
    let value: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    assert_eq!(Vec::from_iter(value.as_object().unwrap().keys()), ["size", "hot"]);
    assert!(value["hot"].is_boolean() && ["S", "L"].contains(&value["size"].as_str().unwrap()));
}

fn body(fields: Value) -> Value {
    let tools = ["tea", "teal"].map(
        |name| json!({ "type": "function", "function": { "name": name, "parameters": schema() } }),
    );
    let mut body = json!({ "messages": [{ "role": "user", "content": "Hi" }], "tools": tools, "n": 3, "seed": 1, "temperature": 2 });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

#[test]
fn every_family_is_held_to_its_tools_and_schemas() {
    // The first mark ends any thinking. It is made likely, or a random model would never write it.
    let families: [(&[&str], &str); 8] = [
        (&[], ""),
        (&["</think>", "<think>", "<tool_call>", "</tool_call>"], ""),
        (&["</think>", "<think>"], "<think>\n"),
        (&["<channel|>", "<|channel>", "<|tool_call>", "<tool_call|>"], ""),
        (&["[/THINK]", "[THINK]", "[TOOL_CALLS]", "[ARGS]"], ""),
        (&["<|tool_call|>"], ""),
        (&["ipython"], ""),
        (&["<|end|>", "<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"], ""),
    ];
    for ((marks, ending), are_special) in
        families.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let bias = json!({ FIRST_SPARE.to_string(): 100 });
        let format = json!({ "type": "json_schema", "json_schema": { "schema": schema() } });
        let bodies = [
            json!({ "logit_bias": bias, "tool_choice": { "type": "function", "function": { "name": "teal" } } }),
            json!({ "logit_bias": bias, "tool_choice": "required", "parallel_tool_calls": false }),
            json!({ "logit_bias": bias, "tool_choice": "none", "response_format": format }),
        ];
        let model = model_with(marks, are_special, &format!("{TURNS}{ending}"));
        for (kind, outcome) in ask(&model, &bodies.map(body)).into_iter().enumerate() {
            let (response, _) = outcome.unwrap_or_else(|refusal| panic!("{marks:?}: {refusal}"));
            for choice in response["choices"].as_array().unwrap() {
                let (message, case) =
                    (&choice["message"], format!("{marks:?}, {are_special}: {choice}"));
                assert_eq!(
                    choice["finish_reason"],
                    ["tool_calls", "tool_calls", "stop"][kind],
                    "{case}"
                );
                if kind == 2 {
                    assert_keeps_to_schema(&message["content"]);
                    continue;
                }
                let [call] = &message["tool_calls"].as_array().unwrap()[..] else {
                    panic!("{case}")
                };
                assert!(
                    message["content"].is_null()
                        && (kind == 1 || call["function"]["name"] == "teal"),
                    "{case}"
                );
                assert_keeps_to_schema(&call["function"]["arguments"]);
            }
        }
    }
}

#[test]
fn what_a_template_would_drop_is_spelt_out() {
    let call =
        json!({ "id": "c1", "function": { "name": "tea", "arguments": "{\"size\": \"S\"}" } });
    let messages = json!([
        { "role": "user", "content": "Hi" },
        { "role": "assistant", "content": null, "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "c1", "content": "Ready" },
    ]);
    let prompt = |template: &str| {
        let bodies = [body(json!({ "messages": messages, "max_tokens": 0 }))];
        ask(&model_with(&[], false, template), &bodies).remove(0).unwrap().1
    };
    let written = "assistant: <tool_call>\n{\"name\": \"tea\", \"arguments\": {\"size\":\"S\"}}\n</tool_call>;";
    let without = prompt(TURNS);
    assert!(
        without.starts_with("system: You can call these tools:") && without.contains("\"teal\"")
    );
    assert!(
        without.ends_with(&format!("{written}user: <tool_response>\nReady\n</tool_response>;")),
        "{without}"
    );
    let tools = "{{ tools[-1].function.name }};";
    assert_eq!(prompt(&format!("{tools}{TURNS}")), format!("teal;user: Hi;{written}tool: Ready;"));
    let calls = "{% for m in messages %}{{ m.name }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}{% endfor %}";
    assert_eq!(
        prompt(&format!("{tools}{calls}")),
        "teal;{\"name\": \"tea\", \"arguments\": {\"size\": \"S\"}}tea"
    );
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused() {
    let link = |at: usize| {
        (
            format!("a{at}"),
            json!({ "allOf": [{ "$ref": format!("#/$defs/a{}", at + 1) }], "minLength": 1 }),
        )
    };
    let chain = Value::from_iter((0..1900).map(link));
    let schemas = [
        json!({ "$ref": "file:///no/such/schema.json" }),
        json!({ "$ref": "#/$defs/a0", "$defs": chain }),
        json!({ "type": "string", "pattern": "(".repeat(100_000) }),
        json!({ "type": "integer", "minimum": 2, "maximum": 1 }),
        json!({ "type": "array", "uniqueItems": true }),
        json!({ "description": "x".repeat(1 << 20) }),
        json!({ "anyOf": vec![json!({}); 10_000] }),
        json!({ "$ref": "#" }),
        json!("object"),
    ];
    let bodies = schemas.map(|it| {
        body(json!({ "tools": [], "response_format": { "type": "json_schema", "schema": it } }))
    });
    for outcome in ask(&model_with(&[], false, TURNS), &bodies) {
        let refusal = outcome.unwrap_err();
        assert!(refusal.status() == 400 && refusal.to_string().contains("schema"), "{refusal}");
    }
}

#[test]
fn a_schema_at_the_limit_does_not_overflow_the_stack() {
    let link = |at: usize| (format!("a{at}"), json!({ "$ref": format!("#/$defs/a{}", at + 1) }));
    let chain = Value::from_iter((0..4900).map(link).chain([("a4900".into(), json!(true))]));
    let properties = Value::from_iter((0..6000).map(|at| (format!("p{at}"), json!(true))));
    let schemas =
        [json!({ "$ref": "#/$defs/a0", "$defs": chain }), json!({ "properties": properties })];
    let bodies = schemas.map(|schema| {
        let format = json!({ "type": "json_schema", "schema": schema });
        body(json!({ "tools": [], "n": 1, "max_tokens": 2, "response_format": format }))
    });
    for outcome in ask(&model_with(&[], false, TURNS), &bodies) {
        // llguidance may find it too much work, but only after it has been through all of it.
        assert!(outcome.err().is_none_or(|refusal| !refusal.to_string().contains("commas")));
    }
}
