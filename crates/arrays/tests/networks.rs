//! Traces against plain loops, and what the passes make of them.

use std::f64::consts::SQRT_2;

use conv::conformance::random_values;
use conv::reference::relative_error;
use convoy_arrays::graph::{Processor, conv, cpu_kernels::Isa, sched::Pool};
use convoy_arrays::{Binary, Curve, Element, Error, Job, Network, Plan, Trace, Unary, Value};
use convoy_arrays::{from_integer, to_integer};
use proptest::prelude::*;

const ITEMS: usize = 3;

type Traced = Result<Value, Error>;

fn load(plan: &Plan, items: usize) -> Network {
    let cpu = conv::Cpu::new(Pool::new(2.try_into().unwrap()).unwrap(), Isa::from_env().unwrap());
    Network::new(plan, Processor::new(cpu, None), items).unwrap()
}

/// A network with room to spare, after a run on random items.
fn run(shape: &[usize], build: impl FnOnce(&mut Trace, &Value) -> Traced) -> (Vec<f32>, Network) {
    let mut trace = Trace::new();
    let x = trace.input(shape, Element::Float).unwrap();
    let (y, inputs) = (build(&mut trace, &x).unwrap(), random_values(ITEMS * x.len(), 1));
    let mut network = load(&trace.finish(vec![y]).unwrap(), ITEMS + 1);
    network.run(ITEMS, &[&inputs]).unwrap();
    (inputs, network)
}

#[track_caller]
fn assert_gives(network: &Network, expected: impl IntoIterator<Item = f64>) {
    let error = relative_error(network.output(0), &Vec::from_iter(expected));
    assert!(error < 2e-5, "{error} in\n{network}");
}

#[track_caller]
fn assert_is_only(network: &Network, operation: &str) {
    let listing = network.to_string();
    let others = ["elementwise", "reduce", "softmax", "array_product", "rearrange"];
    let count = |name: &str| listing.matches(name).count();
    assert_eq!(count(operation), 1, "{listing}");
    assert!(others.iter().all(|&other| other == operation || count(other) == 0), "{listing}");
}

fn dot<'a>(a: &[f32], b: impl IntoIterator<Item = &'a f32>) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

proptest! {
    #![proptest_config(test_support::seeded(24))]

    #[test]
    fn views_are_joined_and_reduced(rows in 1..70_usize, columns in 2..300_usize, axis in 0..2_usize) {
        let (x, network) = run(&[rows, columns], |trace, x| {
            let backwards = x.sliced(1, columns - 1, -2, columns / 2)?;
            let joined = trace.concat(&[x.clone(), backwards], 1)?.transposed(&[1, 0])?;
            trace.reduce(Binary::Add, &joined, &[axis])
        });
        let sources = Vec::from_iter((0..columns).chain((0..columns / 2).map(|at| columns - 1 - 2 * at)));
        assert_gives(&network, x.chunks(rows * columns).flat_map(|x| {
            let mut sums = vec![0.0; [rows, sources.len()][axis]];
            for (row, values) in x.chunks(columns).enumerate() {
                for (column, &source) in sources.iter().enumerate() {
                    sums[[row, column][axis]] += f64::from(values[source]);
                }
            }
            sums
        }));
    }

    #[test]
    fn attention_in_steps_is_one_operation(tokens in 2..80_usize, depth in 2..70_usize) {
        let mask = random_values(tokens, 2);
        let (x, network) = run(&[2, tokens, depth], |trace, x| {
            let scores = trace.matmul(x, &x.swapped(1, 2)?)?;
            let scaled = trace.with_number(Binary::Divide, &scores, 8.0)?;
            let mask = trace.floats(&[tokens], mask.clone())?;
            let masked = trace.binary(Binary::Add, &scaled, &mask)?;
            let weights = trace.softmax(&masked)?;
            trace.matmul(&weights, x)
        });
        assert_is_only(&network, "self_attention");
        let mut expected = Vec::new();
        for head in x.chunks(tokens * depth) {
            for query in head.chunks(depth) {
                let weight = |(key, &mask): (&[f32], &f32)| (dot(query, key) / 8.0 + f64::from(mask)).exp();
                let weights = Vec::from_iter(head.chunks(depth).zip(&mask).map(weight));
                expected.extend((0..depth).map(|at| {
                    let terms = head.chunks(depth).zip(&weights).map(|(value, weight)| f64::from(value[at]) * weight);
                    terms.sum::<f64>() / weights.iter().sum::<f64>()
                }));
            }
        }
        assert_gives(&network, expected);
    }

    #[test]
    fn a_layer_norm_in_steps_is_one_operation(rows in 2..40_usize, len in 3..400_usize) {
        let (x, network) = run(&[rows, len], |trace, x| {
            let mean = trace.mean(x, &[1])?;
            let deviations = trace.binary(Binary::Subtract, x, &mean)?;
            let squares = trace.binary(Binary::Multiply, &deviations, &deviations)?;
            let variance = trace.mean(&squares, &[1])?;
            let raised = trace.with_number(Binary::Add, &variance, 0.01)?;
            let spread = trace.unary(Unary::Sqrt, &raised)?;
            let normalised = trace.binary(Binary::Divide, &deviations, &spread)?;
            let scaled = trace.with_number(Binary::Multiply, &normalised, 3.0)?;
            trace.with_number(Binary::Subtract, &scaled, 1.0)
        });
        assert_is_only(&network, "layer_norm");
        assert_gives(&network, x.chunks(len).flat_map(|row| {
            let mean = dot(row, &vec![1.0; len]) / len as f64;
            let spread = (dot(row, row) / len as f64 - mean * mean + 0.01).sqrt();
            row.iter().map(move |&x| (f64::from(x) - mean) / spread * 3.0 - 1.0)
        }));
    }

    #[test]
    fn an_activation_is_fused_into_its_layer(kind in 0..4_usize, channels in 1..40_usize, side in 3..70_usize) {
        let layer = |trace: &mut Trace, x: &Value| {
            let (taps, groups) = [(1, 1), (3, 1), (3, channels), (1, 1)][kind];
            let shape = if kind == 3 { vec![channels, side] } else { vec![channels, channels / groups, taps, taps] };
            let weights = trace.floats(&shape, random_values(shape.iter().product(), 2))?;
            match kind {
                3 => trace.linear(x, &weights),
                _ => trace.convolve(x, &weights, conv::Geometry::default().with_groups(groups)),
            }
        };
        let shape = [2, channels, 12, side];
        let (_, network) = run(&shape, |trace, x| {
            let sums = layer(trace, x)?;
            trace.unary(Unary::Curve(Curve::Tanh), &sums)
        });
        let listing = network.to_string();
        prop_assert!(listing.contains(", tanh: ") && !listing.contains("elementwise"), "{}", listing);
        assert_gives(&network, run(&shape, layer).1.output(0).iter().map(|&sum| f64::from(sum).tanh()));
    }

    #[test]
    fn a_transposed_array_is_read_in_bands(rows in 1..300_usize, columns in 1..100_usize) {
        let (x, network) = run(&[2, rows, columns], |trace, x| trace.unary(Unary::Abs, &x.swapped(1, 2)?));
        let places = (0..columns).flat_map(|column| (0..rows).map(move |row| row * columns + column));
        assert_gives(&network, x.chunks(rows * columns).flat_map(|x| places.clone().map(|at| x[at].abs().into())));
    }

    #[test]
    fn a_batch_norm_is_folded_into_its_layer(rows in 1..20_usize, inputs in 1..50_usize, outputs in 1..50_usize) {
        let (weights, gains) = (random_values(inputs * outputs, 2), random_values(outputs, 3));
        let (x, network) = run(&[rows, inputs], |trace, x| {
            let weights = trace.floats(&[inputs, outputs], weights.clone())?;
            let gains = trace.floats(&[outputs], gains.clone())?;
            let sums = trace.matmul(x, &weights)?;
            let centred = trace.with_number(Binary::Subtract, &sums, 0.25)?;
            trace.binary(Binary::Multiply, &gains, &centred)
        });
        assert_is_only(&network, "matmul");
        let output = |row, at: usize| (dot(row, weights[at..].iter().step_by(outputs)) - 0.25) * f64::from(gains[at]);
        assert_gives(&network, x.chunks(inputs).flat_map(|row| (0..outputs).map(move |at| output(row, at))));
    }
}

#[test]
fn gelu_in_steps_is_the_curve_and_a_look_alike_is_not() {
    let curve = run(&[50], |trace, x| trace.unary(Unary::Curve(Curve::Gelu), x)).1;
    for factor in [0.5, 0.6] {
        let (_, network) = run(&[50], |trace, x| {
            let scaled = trace.with_number(Binary::Divide, x, SQRT_2)?;
            let erf = trace.unary(Unary::Curve(Curve::Erf), &scaled)?;
            let gate = trace.with_number(Binary::Add, &erf, 1.0)?;
            let product = trace.binary(Binary::Multiply, x, &gate)?;
            trace.with_number(Binary::Multiply, &product, factor)
        });
        assert_gives(&network, curve.output(0).iter().map(|&y| f64::from(y) * 2.0 * factor));
        assert_eq!(network.output(0) == curve.output(0), factor == 0.5);
    }
}

fn lookup() -> Plan {
    let mut trace = Trace::new();
    let (index, table) =
        (trace.input(&[1], Element::INDEX).unwrap(), trace.integers(&[3], [7, 1 << 30, -9]));
    let entry = trace.take(&table.unwrap(), 0, &index, "the table").unwrap();
    trace.finish(vec![entry]).unwrap()
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    let mut network = load(&lookup(), 2);
    network.run(2, &[&[1, -1].map(from_integer)]).unwrap();
    assert_eq!(network.output(0).iter().copied().map(to_integer).sum::<i32>(), (1 << 30) - 9);
    for index in [3, -4] {
        let error = network.run(2, &[&[0, index].map(from_integer)]).unwrap_err();
        assert_eq!(error.to_string(), "the table: an index is not among the 3 entries");
    }
}

#[test]
fn a_job_gives_each_item_its_own_result() {
    for (ranks, items) in [(1_usize, 0), (1, 9), (3, 2), (3, 50)] {
        let threads = comm::threads::Job::new(ranks.try_into().unwrap()).unbuffered();
        let outcome = threads.run(|comm| {
            let plan = lookup();
            let networks = (vec![load(&plan, 4), load(&plan, 4)], 4);
            let mut job = Job::new(comm, &plan, networks, Default::default())?;
            let (mut results, mut done) = (vec![0; items], 0);
            job.run(
                items,
                |_, own, room| {
                    own.zip(room).for_each(|(at, index)| *index = from_integer(at as i32 % 3));
                    Ok(())
                },
                |_, own, values| {
                    own.zip(values).for_each(|(at, &value)| results[at] += to_integer(value));
                    Ok::<_, Error>(())
                },
                |_, count| done += count,
            )?;
            if comm.rank() == comm::Rank::ROOT {
                assert_eq!(done, items);
                assert!(results.into_iter().eq([7, 1 << 30, -9].into_iter().cycle().take(items)));
            }
            Ok::<_, Error>(())
        });
        outcome.unwrap();
    }
}
