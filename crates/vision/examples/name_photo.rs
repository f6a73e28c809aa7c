//! Names what a photo shows, with a model that is downloaded on first use.
#![expect(clippy::print_stdout)]

use convoy_vision::conv::Cpu;
use convoy_vision::conv::cpu_kernels::Isa;
use convoy_vision::hub::Hub;
use convoy_vision::sched::Pool;
use convoy_vision::{Model, Network};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let photo = std::env::args_os().nth(1).ok_or("name a photo")?;
    let model = Model::open(&Hub::from_env(), "microsoft/resnet-50")?;
    let cpu = Cpu::new(Pool::new(std::thread::available_parallelism()?)?, Isa::from_env()?);
    let mut network = Network::new(&model, cpu, 1)?;

    let mut pixels = vec![0.0; model.input().values()];
    model.load_image(photo.as_ref(), &mut pixels)?;
    for class in model.scoring().top_classes(&network.run(&pixels)?.logits, 3) {
        println!("{:5.1}%  {}", 100.0 * class.probability, model.label(class.index));
    }
    Ok(())
}
