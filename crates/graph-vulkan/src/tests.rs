//! The suite on the first Vulkan device, under the validation layer, in each way that a device can be
//! driven. A software device is given a GPU's tunings too.

use std::sync::Arc;

use graph::conformance::{F16_SLACK, Failure, cases, network_cases};
use graph::cpu_kernels::{Isa, PAGE_POSITIONS, WeightFormat};
use graph::sched::Pool;
use graph::{Device, Graph, Paging, Parameter, Program};
use graph_gpu::GpuDevice;
use vulkan::{Features, Validation, Vulkan};

use crate::driver::VulkanDriver;
use crate::tuning::Tuning;

fn with_device<T>(
    validation: Validation,
    change: impl FnOnce(&mut Tuning),
    work: impl FnOnce(&mut dyn Device) -> T,
) -> T {
    let (vulkan, messages) =
        Vulkan::load_validated(validation).expect("`cargo xtask test` installs it");
    let adapter = vulkan.adapters().unwrap().swap_remove(0);
    let mut tuning = Tuning::new(&adapter);
    change(&mut tuning);
    let result = work(&mut GpuDevice::new(VulkanDriver::new(
        adapter.open_with_cache(None).unwrap(),
        tuning,
    )));
    drop((adapter, vulkan));
    assert_eq!(messages.take(), [""; 0]);
    result
}

/// Compiling shaders takes the time. So in CI the three tunings take turns on the cases, and have products
/// only in these `formats`.
fn pass_all(turn: usize, formats: &[&str], device: &mut dyn Device) {
    let (is_thin, mut passed) = (test_support::is_thin(), 0);
    for (number, case) in cases(Isa::from_env().unwrap()).iter().enumerate() {
        let is_due = match case.to_string().split_once(" in ") {
            Some((_, format)) => formats.contains(&format),
            None => number % 3 == turn,
        };
        if is_due || !is_thin {
            let outcome = case.check(device, F16_SLACK);
            passed += outcome.unwrap_or_else(|failure| panic!("{case}: {failure}")).iter().len();
        }
    }
    assert!(
        passed >= if is_thin { 3 + 2 * formats.len() } else { 12 + 2 * WeightFormat::ALL.len() }
    );
}

fn as_a_gpu(tuning: &mut Tuning) {
    (tuning.is_software, tuning.limits.busy_groups) = (false, 64);
}

#[test]
fn as_the_device_is_tuned() {
    with_device(
        Validation::Synchronization,
        |_| {},
        |it| pass_all(0, &["BF16", "MXFP4", "Q2_K"], it),
    );
}

#[test]
fn as_a_gpu_with_all_features() {
    let change = |tuning: &mut Tuning| {
        let all = tuning.features;
        assert!(all.subgroup_size.is_some() && all.byte_dot && all.half_floats, "{all:?}");
        as_a_gpu(tuning);
    };
    with_device(Validation::Synchronization, change, |it| pass_all(1, &["F16", "Q4_K"], it));
}

#[test]
fn as_a_gpu_with_plain_vulkan() {
    let change = |tuning: &mut Tuning| {
        as_a_gpu(tuning);
        (tuning.features, tuning.shared_bytes) = (Features::default(), 16 << 10);
    };
    with_device(Validation::Synchronization, change, |it| pass_all(2, &["Q8_0"], it));
}

/// The shaders of attention and of arrays each take a minute to compile with these checks, so CI has only products.
#[test]
fn no_shader_leaves_its_bounds() {
    if test_support::is_thin() {
        let products = |device: &mut dyn Device| check("products in Q5_0", device);
        return assert!(with_device(Validation::Bounds, as_a_gpu, products).unwrap().is_some());
    }
    with_device(Validation::Bounds, as_a_gpu, |device| pass_all(0, &[], device));

    let (vulkan, messages) = Vulkan::load_validated(Validation::Bounds).unwrap();
    let adapter = vulkan.adapters().unwrap().swap_remove(0);
    let mut tuning = Tuning::new(&adapter);
    as_a_gpu(&mut tuning);
    let backend = conv_vulkan::VulkanBackend::new(adapter.open_with_cache(None).unwrap());
    let mut device = crate::tuned_device(backend, tuning);
    let case = network_cases(Isa::from_env().unwrap()).pop().unwrap();
    assert!(case.check(&mut device, 0.0).unwrap().is_some());
    drop((device, adapter, vulkan));
    assert_eq!(messages.take(), [""; 0]);
}

fn check(name: &str, device: &mut dyn Device) -> Result<Option<f64>, Failure> {
    let all = cases(Isa::from_env().unwrap());
    all.iter().find(|case| case.to_string() == name).unwrap().check(device, F16_SLACK)
}

#[test]
fn a_tensor_that_cannot_be_split_is_refused() {
    let small = |tuning: &mut Tuning| tuning.limits.largest_buffer = 1000;
    let error =
        with_device(Validation::Synchronization, small, |it| check("elementwise", it)).unwrap_err();
    assert!(
        error
            .to_string()
            .contains(" takes at most 4000 bytes in one buffer, and a tensor would need "),
        "{error}"
    );
}

fn program(graph: Graph, device: &mut dyn Device) -> (Program<&mut dyn Device>, Pool) {
    let mut pool = Pool::new(1.try_into().unwrap()).unwrap();
    (Program::new(graph, vec![device], &mut pool).unwrap(), pool)
}

#[test]
fn large_matrices_and_grids_are_split() {
    const SHAPE: [usize; 2] = [5003, 40];
    let mut graph = Graph::new(Isa::from_env().unwrap());
    // Each row is its own number, and then ones.
    let weight = |at| if at % SHAPE[1] == 0 { (at / SHAPE[1]) as f32 } else { 1.0 };
    let values = Vec::from_iter((0..SHAPE[0] * SHAPE[1]).map(weight));
    let table = Parameter::new("table", SHAPE, Arc::new(values));
    let rows = graph.rows(2);
    let ids = graph.input(rows, 1);
    let embedded = graph.look_up(ids, table.clone()).unwrap();
    let sums = graph.matmul(embedded, table).unwrap();
    graph.keep(sums);

    let small =
        |tuning: &mut Tuning| (tuning.limits.largest_buffer, tuning.axis_len) = (180_000, 7);
    with_device(Validation::Synchronization, small, |device| {
        let (mut program, mut pool) = program(graph, device);
        program.values_mut(ids).copy_from_slice(&[2_u32, 2048]);
        program.run(&mut pool).unwrap();
        let expected = [2, 2048]
            .into_iter()
            .flat_map(|id| (0..SHAPE[0]).map(move |row| (id * row + 39) as f32));
        assert!(expected.eq(program.values(sums).iter().copied()));
    });
}

/// Lavapipe would end one thread's loop over all of it early, in silence.
#[test]
fn attention_sees_all_of_a_long_context() {
    const CONTEXT: usize = 200_000;
    const PAGES: usize = CONTEXT / PAGE_POSITIONS;
    let mut graph = Graph::new(Isa::from_env().unwrap());
    let [rows, sequences] = [2 * PAGE_POSITIONS, 1].map(|most| graph.rows(most));
    let paging = graph.paging(rows, sequences, CONTEXT, 2);
    let heads = [(); 3].map(|()| graph.input(rows, 64));
    let attended = graph.attention(heads, 64, paging).unwrap();
    graph.keep(attended);

    with_device(
        Validation::Synchronization,
        |it| it.limits.busy_groups = 1,
        |device| {
            let (mut program, mut pool) = program(graph, device);
            // All pages but the last are one, of zeros. Equal keys make the result the values' mean.
            let table = Vec::from_iter((1..=PAGES).map(|page| u32::from(page == PAGES)));
            program.values_mut(paging.page_tables).copy_from_slice(&table);
            program.set_rows(rows, PAGE_POSITIONS).unwrap();
            for (first, value) in [(0, 0.0), (CONTEXT - PAGE_POSITIONS, PAGES as f32)] {
                let positions =
                    (first as u32..).take(PAGE_POSITIONS).flat_map(|at| [0, at, Paging::NO_PAGE]);
                program.values_mut(paging.positions).copy_from_slice(&Vec::from_iter(positions));
                heads
                    .iter()
                    .zip([0.0, 0.0, value])
                    .for_each(|(&input, value)| program.values_mut(input).fill(value));
                program.run(&mut pool).unwrap();
            }
            let last = *program.values(attended).last().unwrap();
            assert!((last - 1.0).abs() < 1e-3, "{last}");
        },
    );
}

/// Likewise.
#[test]
fn a_product_sums_all_of_the_longest_row() {
    const COLUMNS: usize = 1 << 17;
    let mut graph = Graph::new(Isa::from_env().unwrap());
    let rows = graph.rows(8);
    let input = graph.input(rows, COLUMNS);
    let ones = Parameter::new("ones", [2, COLUMNS], Arc::new(vec![1.0; 2 * COLUMNS]));
    let formats = [WeightFormat::F32, WeightFormat::Q4_0];
    let sums =
        formats.map(|format| graph.matmul(input, ones.clone().converted_to(format)).unwrap());
    sums.iter().for_each(|&sums| _ = graph.keep(sums));

    with_device(
        Validation::Synchronization,
        |_| {},
        |device| {
            let (mut program, mut pool) = program(graph, device);
            program.values_mut(input).fill(1.0);
            program.run(&mut pool).unwrap();
            for sum in sums.iter().flat_map(|&sums| program.values(sums)) {
                assert!((sum / COLUMNS as f32 - 1.0).abs() < 1e-3, "{sum}");
            }
        },
    );
}
