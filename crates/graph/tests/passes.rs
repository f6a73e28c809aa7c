//! What the passes make of small graphs, by their listings.

use std::sync::Arc;

use comm::{Rank, Tag};
use conv::{Geometry, Pooling};
use convoy_graph::{ConvDevice, Cpu, Device, Graph, Operation, Parameter, Program, Team, Tensor};
use cpu_kernels::{Isa, WeightFormat};
use sched::Pool;

fn graph() -> Graph {
    Graph::new(Isa::from_env().unwrap())
}

fn pool() -> Pool {
    Pool::new(1.try_into().unwrap()).unwrap()
}

fn weights(name: &str, rows: usize, columns: usize) -> Parameter {
    Parameter::new(name, [rows, columns], Arc::new(vec![1.0; rows * columns]))
}

#[track_caller]
fn assert_lists(actual: &impl ToString, expected: &str) {
    let expected = Vec::from_iter(expected.trim().lines().map(str::trim)).join("\n");
    let actual = actual.to_string();
    assert!(actual.trim() == expected, "the listing is\n{actual}");
}

fn linear(graph: &mut Graph, x: Tensor<f32>, name: &str, outputs: usize) -> Tensor<f32> {
    graph.matmul(x, weights(name, outputs, x.columns())).unwrap()
}

/// A transformer whose layers are the stages from 1 on, and whose ends are stage 0.
fn transformer(layers: usize) -> Graph {
    let mut graph = graph();
    let [batch, outputs, sequences] = [4, 4, 2].map(|most| graph.rows(most));
    let (tokens, paging) = (graph.input(batch, 1), graph.paging(batch, sequences, 64, 4));
    let (wanted, angles) = (graph.input(outputs, 1), graph.rope_angles(paging, &[1.0]));
    graph.set_stage(Some(0));
    let mut x = graph.look_up(tokens, weights("table", 9, 8)).unwrap();
    for layer in 1..=layers {
        graph.set_stage(Some(layer));
        let [q, k, v] =
            [("q", 4), ("k", 2), ("v", 2)].map(|(name, len)| linear(&mut graph, x, name, len));
        let q = graph.rms_norm_by(q, weights("q_norm", 1, 2), 0.0).unwrap();
        let [q, k] = [q, k].map(|heads| graph.rope(heads, angles).unwrap());
        let attended = graph.attention([q, k, v], 2, paging).unwrap();
        let update = linear(&mut graph, attended, "o", 8);
        x = graph.add(x, update).unwrap();
    }
    let x = graph.pick_rows(x, wanted).unwrap();
    graph.set_stage(Some(0));
    let logits = linear(&mut graph, x, "table", 9);
    graph.keep(logits);
    graph
}

#[test]
fn a_graph_lists_what_it_was_given() {
    assert_lists(
        &transformer(1),
        "%0 = input: u32[r0, 1]
         %1 = input: u32[r0, 3]
         %2 = input: u32[r2, 2]
         %3 = input: u32[r1, 1]
         %4 = rope_angles %1: f32[r0, 2]
         %5 = embed %0, table: f32[r0, 8]
         %6 = matmul %5, q: f32[r0, 4]
         %7 = matmul %5, k: f32[r0, 2]
         %8 = matmul %5, v: f32[r0, 2]
         %9 = rms_norm %6, q_norm: f32[r0, 4]
         %10 = rope %9, %4: f32[r0, 4]
         %11 = rope %7, %4: f32[r0, 2]
         %12 = store_kv %10, %11, %8, %1, %2: f32[r0, 4]
         %13 = attention %12, %1, %2: f32[r0, 4]
         %14 = matmul %13, o: f32[r0, 8]
         %15 = add %5, %14: f32[r0, 8]
         %16 = gather %15, %3: f32[r1, 8]
         %17 = matmul %16, table: f32[r1, 9]",
    );
}

#[test]
fn attention_is_fused_and_the_last_layer_computes_only_the_wanted_rows() {
    let mut graph = transformer(1);
    graph.fuse();
    let once = graph.to_string();
    assert_lists(
        &once,
        "%0 = input: u32[r0, 1]
         %1 = input: u32[r0, 3]
         %2 = input: u32[r2, 2]
         %3 = input: u32[r1, 1]
         %4 = rope_angles %1: f32[r0, 2]
         %5 = embed %0, table: f32[r0, 8]
         %6 = matmul %5, q|k|v: f32[r0, 8]
         %7 = store_kv %6, %6, %6, %1, %2, %4, from [0, 4, 6], q_norm, rope: f32[r0, 4]
         %8 = gather %7, %3: f32[r1, 4]
         %9 = gather %1, %3: u32[r1, 3]
         %10 = attention %8, %9, %2: f32[r1, 4]
         %11 = gather %5, %3: f32[r1, 8]
         %12 = matmul %10, %11, o, + residual: f32[r1, 8]
         %13 = matmul %12, table: f32[r1, 9]",
    );
    graph.fuse();
    assert_eq!(graph.to_string(), once);
}

#[test]
fn ranks_get_their_stages_and_each_its_own_angles() {
    let part = |own| {
        let mut graph = transformer(2);
        graph.split_over_ranks(Rank(own), |stage| Rank(stage / 2), 7);
        graph
    };
    assert_lists(
        &part(0),
        "%0 = input: u32[r0, 1]
         %1 = input: u32[r0, 3]
         %2 = input: u32[r2, 2]
         %3 = input: u32[r1, 1]
         %4 = rope_angles %1: f32[r0, 2]
         %5 = embed %0, table: f32[r0, 8]
         %6 = matmul %5, q|k|v: f32[r0, 8]
         %7 = store_kv %6, %6, %6, %1, %2, %4, from [0, 4, 6], q_norm, rope: f32[r0, 4]
         %8 = attention %7, %1, %2: f32[r0, 4]
         %9 = matmul %8, %5, o, + residual: f32[r0, 8]
         send %9, to rank 1, tag 7
         %11 = receive from rank 1, tag 7: f32[r1, 8]
         %12 = matmul %11, table: f32[r1, 9]",
    );
    assert_lists(
        &part(1),
        "%0 = input: u32[r0, 1]
         %1 = input: u32[r0, 3]
         %2 = input: u32[r2, 2]
         %3 = input: u32[r1, 1]
         %4 = rope_angles %1: f32[r0, 2]
         %5 = gather %1, %3: u32[r1, 3]
         %6 = receive from rank 0, tag 7: f32[r0, 8]
         %7 = matmul %6, q|k|v: f32[r0, 8]
         %8 = store_kv %7, %7, %7, %1, %2, %4, from [0, 4, 6], q_norm, rope: f32[r0, 4]
         %9 = gather %8, %3: f32[r1, 4]
         %10 = attention %9, %5, %2: f32[r1, 4]
         %11 = gather %6, %3: f32[r1, 8]
         %12 = matmul %10, %11, o, + residual: f32[r1, 8]
         send %12, to rank 0, tag 7",
    );
}

#[test]
fn products_are_joined_only_in_one_format() {
    let feed_forward = |up_format| {
        let mut graph = graph();
        let rows = graph.rows(1);
        let x = graph.input(rows, 8);
        let gates = linear(&mut graph, x, "gate", 6);
        let values = graph.matmul(x, weights("up", 6, 8).converted_to(up_format)).unwrap();
        let inner = graph.swiglu(gates, values).unwrap();
        graph.keep(inner);
        graph.fuse();
        graph
    };
    assert_lists(
        &feed_forward(WeightFormat::F32),
        "%0 = input: f32[r0, 8]
         %1 = matmul %0, gate|up, gated: f32[r0, 6]",
    );
    assert_lists(
        &feed_forward(WeightFormat::Q8_0),
        "%0 = input: f32[r0, 8]
         %1 = matmul %0, gate: f32[r0, 6]
         %2 = matmul %0, up: f32[r0, 6]
         %3 = gated %1, %2: f32[r0, 6]",
    );
}

#[test]
fn an_epilogue_takes_its_steps_only_in_their_order_and_hides_nothing_that_is_wanted() {
    let mut graph = graph();
    let rows = graph.rows(1);
    let x = graph.input(rows, 4);
    let sums = linear(&mut graph, x, "first", 4);
    let biased = graph.add_bias(sums, weights("bias", 1, 4)).unwrap();
    let added = graph.add(x, biased).unwrap();
    let activated = graph.relu(added);
    let too_late = graph.add_bias(activated, weights("late", 1, 4)).unwrap();
    let wanted = linear(&mut graph, too_late, "second", 4);
    let last = graph.relu(wanted);
    _ = [wanted, last].map(|tensor| graph.keep(tensor));
    linear(&mut graph, last, "unread", 4);
    graph.fuse();
    assert_lists(
        &graph,
        "%0 = input: f32[r0, 4]
         %1 = matmul %0, %0, first, + bias, + residual, relu: f32[r0, 4]
         %2 = bias %1, late: f32[r0, 4]
         %3 = matmul %2, second: f32[r0, 4]
         %4 = relu %3: f32[r0, 4]",
    );
}

#[test]
fn sends_go_early_and_receives_late() {
    let mut graph = graph();
    let rows = graph.rows(1);
    let received = graph.receive(Rank(1), Tag::new(0), rows, 1);
    let late = graph.relu(received);
    let input = graph.input(rows, 1);
    let first = graph.relu(input);
    let second = graph.relu(first);
    graph.send(first, Rank(1), Tag::new(0));
    _ = [late, second].map(|tensor| graph.keep(tensor));
    assert_lists(
        &graph,
        "%0 = input: f32[r0, 1]
         %1 = relu %0: f32[r0, 1]
         send %1, to rank 1, tag 0
         %3 = relu %1: f32[r0, 1]
         %4 = receive from rank 1, tag 0: f32[r0, 1]
         %5 = relu %4: f32[r0, 1]",
    );
}

#[test]
fn a_chain_takes_turns_in_two_buffers() {
    let mut graph = graph();
    let rows = graph.rows(2);
    let input = graph.input(rows, 8);
    let last = (0..5).fold(input, |x, _| graph.relu(x));
    graph.keep(last);
    assert_lists(
        &<Program>::new(graph, Vec::new(), &mut pool()).unwrap(),
        "%0 = input: f32[r0, 8] in host buffer 0
         %1 = relu %0: f32[r0, 8] in host buffer 1
         %2 = relu %1: f32[r0, 8] in host buffer 2
         %3 = relu %2: f32[r0, 8] in host buffer 1
         %4 = relu %3: f32[r0, 8] in host buffer 2
         %5 = relu %4: f32[r0, 8] in host buffer 3",
    );
}

#[test]
fn what_a_device_lacks_runs_on_the_host_and_so_do_closures() {
    let mut graph = graph();
    let rows = graph.rows(2);
    let images = graph.input_images(rows, [1, 2, 2]);
    let sums = graph.convolve(images, weights("ones", 1, 1), [1, 1], Geometry::default()).unwrap();
    let largest = graph.max_pool(sums, Pooling::new([1, 2], [1, 2], [0, 0]).unwrap()).unwrap();
    let doubled = graph.add(largest, largest).unwrap();
    let mean = graph.global_average_pool(doubled).unwrap();
    let negated =
        graph.compute(Operation::new(rows, 1).reading(mean), move |inputs, mut tile, _| {
            tile.rows_mut().for_each(|(row, output)| output[0] = -inputs.get(mean).row(row)[0]);
        });
    graph.keep(negated);

    let backend = conv::erase(conv::Cpu::new(pool(), graph.isa()));
    let device: Box<dyn Device> = Box::new(ConvDevice::new(backend));
    let mut program = Program::new(graph, vec![device], &mut pool()).unwrap();
    assert_lists(
        &program,
        "%0 = input: f32[r0, 1, 2, 2] in host buffer 0
         %1 = copy %0: f32[r0, 1, 2, 2] in device 1 buffer 0
         %2 = convolution %1, ones: f32[r0, 1, 2, 2] in device 1 buffer 1
         %3 = max_pool %2: f32[r0, 1, 2, 1] in device 1 buffer 2
         %4 = copy %3: f32[r0, 1, 2, 1] in host buffer 1
         %5 = add %4, %4: f32[r0, 1, 2, 1] in host buffer 2
         %6 = copy %5: f32[r0, 1, 2, 1] in device 1 buffer 2
         %7 = global_average_pool %6: f32[r0, 1] in device 1 buffer 3
         %8 = copy %7: f32[r0, 1] in host buffer 2
         %9 = host %8: f32[r0, 1] in host buffer 3",
    );
    for (values, expected) in
        [(&[1.0, 2.0, 4.0, 3.0][..], &[-6.0][..]), (&[1.0; 4], &[-2.0]), (&[3.0; 8], &[-6.0; 2])]
    {
        program.set_rows(rows, expected.len()).unwrap();
        program.values_mut(images).copy_from_slice(values);
        for _ in 0..2 {
            program.run(&mut pool()).unwrap();
            assert_eq!(program.values::<f32>(negated), expected);
        }
    }
}

#[test]
fn stages_go_to_the_devices_chosen_for_them() {
    let mut graph = transformer(2);
    graph.split_over_devices(|stage| stage.checked_sub(1));
    let devices = [(); 2].map(|()| Box::new(Cpu::new(graph.isa())) as Box<dyn Device>);
    let listing = Program::new(graph, devices.into(), &mut pool()).unwrap().to_string();
    let crossing =
        |line: &&str| ["copy", "embed", "rope_angles", "table"].iter().any(|it| line.contains(it));
    // Inputs go first, so that each device runs one stretch. Each computes its own angles.
    assert_lists(
        &Vec::from_iter(listing.lines().filter(crossing)).join("\n"),
        "%4 = copy %1: u32[r0, 3] in device 1 buffer 0
         %5 = copy %2: u32[r2, 2] in device 1 buffer 1
         %6 = copy %1: u32[r0, 3] in device 2 buffer 0
         %7 = copy %2: u32[r2, 2] in device 2 buffer 1
         %8 = copy %3: u32[r1, 1] in device 2 buffer 2
         %9 = embed %0, table: f32[r0, 8] in host buffer 4
         %10 = copy %9: f32[r0, 8] in device 1 buffer 2
         %12 = rope_angles %4: f32[r0, 2] in device 1 buffer 4
         %16 = copy %15: f32[r0, 8] in host buffer 4
         %17 = copy %16: f32[r0, 8] in device 2 buffer 3
         %19 = rope_angles %6: f32[r0, 2] in device 2 buffer 5
         %26 = copy %25: f32[r1, 8] in host buffer 4
         %27 = matmul %26, table: f32[r1, 9] in host buffer 5",
    );
}

/// Rank 1's part of a layer that it shares with rank 0, which has the embedding. Rank 2 joins for the logits.
fn shared_layer(team: fn(Team) -> Team) -> Graph {
    let mut graph = graph();
    let [batch, sequences] = [4, 2].map(|most| graph.rows(most));
    let (tokens, paging) = (graph.input(batch, 1), graph.paging(batch, sequences, 64, 4));
    let quantized = |name, rows| weights(name, rows, 64).converted_to(WeightFormat::Q8_0);
    graph.set_stage(Some(0));
    let x = graph.look_up(tokens, quantized("table", 96)).unwrap();
    graph.set_stage(Some(1));
    let heads = [("q", 64), ("k", 32), ("v", 32)]
        .map(|(name, rows)| graph.matmul(x, quantized(name, rows)).unwrap());
    let attended = graph.attention(heads, 32, paging).unwrap();
    let update = graph.matmul(attended, quantized("o", 64)).unwrap();
    let x = graph.add(x, update).unwrap();
    let x = graph.rms_norm_by(x, weights("norm", 1, 64), 0.0).unwrap();
    graph.set_stage(Some(2));
    let logits = graph.matmul(x, quantized("output", 96)).unwrap();

    let teams = [1, 2, 3].map(|ranks| team(Team::new((0..ranks).map(|rank| (Rank(rank), 1.0)))));
    let shards = graph.split_over_teams(Rank(1), logits, |stage| &teams[stage], 0).unwrap();
    assert!(shards.into_iter().map(|it| (it.rank.0, it.columns)).eq([
        (0, 0..32),
        (1, 32..64),
        (2, 64..96)
    ]));
    graph.fuse();
    graph
}

#[test]
fn a_team_splits_products_by_outputs_and_attention_by_heads() {
    assert_lists(
        &shared_layer(|team| team),
        "
        %0 = input: u32[r0, 1]
        %1 = input: u32[r0, 3]
        %2 = input: u32[r1, 2]
        %3 = receive from rank 0, tag 0: f32[r0, 64]
        %4 = columns %3, from 32: f32[r0, 32]
        %5 = matmul %3, q[32..64]|k|v: f32[r0, 96]
        %6 = store_kv %5, %5, %5, %1, %2, from [0, 32, 64]: f32[r0, 32]
        %7 = attention %6, %1, %2: f32[r0, 32]
        %8 = round %7: u32[r0, 9]
        send %8, to rank 0, tag 0
        %10 = receive from rank 0, tag 1: u32[r0, 9]
        %11 = concat %10, %8: u32[r0, 18]
        %12 = matmul %11, %4, o[32..64], + residual: f32[r0, 32]
        send %12, to rank 0, tag 1
        %14 = receive from rank 0, tag 2: f32[r0, 32]
        %15 = concat %14, %12: f32[r0, 64]
        %16 = rms_norm %15, norm: f32[r0, 64]
        %17 = matmul %16, output[32..64]: f32[r0, 32]",
    );
    assert!(!shared_layer(Team::taking_floats).to_string().contains("round"));
}
