//! A compute shader, with all that one dispatch of it needs.
#![expect(unsafe_code)]

use std::mem::discriminant;
use std::sync::Arc;

use bytemuck::NoUninit;
use vulkano::descriptor_set::layout::{
    DescriptorSetLayout, DescriptorSetLayoutBinding, DescriptorSetLayoutCreateInfo, DescriptorType,
};
use vulkano::descriptor_set::{DescriptorSet, WriteDescriptorSet};
use vulkano::pipeline::compute::ComputePipelineCreateInfo;
use vulkano::pipeline::layout::PipelineLayoutCreateInfo;
use vulkano::pipeline::{ComputePipeline, Pipeline, PipelineLayout, PipelineShaderStageCreateInfo};
use vulkano::shader::spirv::{ExecutionModel, Spirv, bytes_to_words};
use vulkano::shader::{
    EntryPointInfo, ShaderModule, ShaderModuleCreateInfo, ShaderStages, SpecializationConstant,
};

use crate::error::Typed;
use crate::{Device, Error, Limits, Tensor, reflect};

/// The value of a specialization constant. Its type must be the shader's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Constant {
    /// GLSL's `bool`.
    Bool(bool),
    /// Its `uint`, and a workgroup's size.
    U32(u32),
    /// Its `int`.
    I32(i32),
    /// Its `float`.
    F32(f32),
}

/// A pipeline, with its tensors, push constants and workgroup count.
///
/// Those three can be changed at any time, and dispatches that are already recorded keep theirs. A
/// clone shares the pipeline.
#[derive(Clone, Debug)]
pub struct Algorithm {
    device: Device,
    pub(crate) pipeline: Arc<ComputePipeline>,
    /// For each binding, whether the shader writes to it.
    pub(crate) writes: Arc<[bool]>,
    push_len: usize,
    workgroup_width: u32,
    pub(crate) bound: Option<(Arc<DescriptorSet>, Arc<[Tensor]>)>,
    pub(crate) push_constants: Vec<u8>,
    workgroups: Option<[u32; 3]>,
}

impl Algorithm {
    /// Builds the pipeline, with the specialization `constants` given by their ids. The shader's
    /// tensors are storage buffers in set 0.
    ///
    /// # Safety
    ///
    /// The module passes `spirv-val`, and in no dispatch does the shader reach outside its tensors.
    /// A software device runs it within this process.
    pub unsafe fn new(
        device: &Device,
        spirv: &[u8],
        constants: &[(u32, Constant)],
    ) -> Result<Self, Error> {
        let unusable = |problem: &dyn std::fmt::Display| Error::Shader(problem.to_string());
        let words = bytes_to_words(spirv).map_err(|error| unusable(&error))?;
        let mut parsed = Spirv::new(&words).map_err(|error| unusable(&error))?;
        // SAFETY: the caller vouches for the module.
        let module = unsafe {
            ShaderModule::new(Arc::clone(device.raw()), ShaderModuleCreateInfo::new(&words))
        };
        let module = module.typed()?;

        let values = constants.iter().map(|&(id, value)| specialization(&module, id, value));
        let values = values.collect::<Result<_, _>>()?;
        parsed.apply_specialization(&values);
        let entry = module.specialize(values).typed()?.single_entry_point();
        let entry = entry.filter(|entry| entry.info().execution_model == ExecutionModel::GLCompute);
        let entry = entry.ok_or_else(|| unusable(&"it must have one entry point, for compute"))?;
        let size = reflect::workgroup_size(&parsed)
            .ok_or_else(|| unusable(&"it has no workgroup size"))?;

        let (limits, pushed) = (&device.0.limits, entry.info().push_constant_requirements);
        let push_len = pushed.map_or(0, |range| range.offset + range.size);
        check_limits(limits, size, reflect::shared_bytes(&parsed), push_len)?;
        let writes = written_bindings(entry.info(), limits)?;
        let info = PipelineLayoutCreateInfo {
            set_layouts: vec![set_layout(device, writes.len())?],
            push_constant_ranges: pushed
                .map(|range| vulkano::pipeline::layout::PushConstantRange {
                    offset: 0,
                    size: push_len,
                    ..range
                })
                .into_iter()
                .collect(),
            ..Default::default()
        };
        let layout = PipelineLayout::new(Arc::clone(device.raw()), info).typed()?;
        let info = ComputePipelineCreateInfo::stage_layout(
            PipelineShaderStageCreateInfo::new(entry),
            layout,
        );
        let cache = Arc::clone(&device.0.cache.pipelines);
        Ok(Self {
            pipeline: ComputePipeline::new(Arc::clone(device.raw()), Some(cache), info).typed()?,
            device: device.clone(),
            writes,
            push_len: push_len as usize,
            workgroup_width: size[0],
            bound: None,
            push_constants: Vec::new(),
            workgroups: None,
        })
    }

    /// Gives the shader's bindings their tensors, from binding 0 up.
    pub fn bind(&mut self, tensors: &[&Tensor]) -> Result<(), Error> {
        if tensors.len() != self.writes.len() {
            return Err(Error::Bindings { expected: self.writes.len(), given: tensors.len() });
        }
        tensors.iter().try_for_each(|tensor| self.device.must_own(&tensor.0, "tensor"))?;
        // A set may be in use, so it is never changed. It goes back to its pool with its last user.
        let writes =
            (0..).zip(tensors).map(|(at, tensor)| WriteDescriptorSet::buffer(at, tensor.0.clone()));
        let layout = Arc::clone(&self.pipeline.layout().set_layouts()[0]);
        let set =
            DescriptorSet::new(Arc::clone(&self.device.0.descriptors) as _, layout, writes, [])
                .typed()?;
        self.bound = Some((set, tensors.iter().copied().cloned().collect()));
        Ok(())
    }

    /// `values` must be laid out as the shader's block is.
    pub fn set_push_constants(&mut self, values: &impl NoUninit) -> Result<(), Error> {
        let bytes = bytemuck::bytes_of(values);
        self.check_push_len(bytes.len())?;
        bytes.clone_into(&mut self.push_constants);
        Ok(())
    }

    /// A zero for y or z means 1. Until this is called, the count is the one that gives each word
    /// of the first tensor an invocation along x.
    pub fn set_workgroups(&mut self, [x, y, z]: [u32; 3]) -> Result<(), Error> {
        self.workgroups = Some(self.checked([x, y.max(1), z.max(1)])?);
        Ok(())
    }

    /// The workgroup count, if everything is set that a dispatch needs.
    pub(crate) fn ready(&self) -> Result<[u32; 3], Error> {
        let first = self.bound.as_ref().and_then(|(_, tensors)| tensors.first());
        let first = first.ok_or(Error::Bindings { expected: self.writes.len(), given: 0 })?;
        self.check_push_len(self.push_constants.len())?;
        self.checked(self.workgroups.unwrap_or([
            (first.words() as u32).div_ceil(self.workgroup_width),
            1,
            1,
        ]))
    }

    fn checked(&self, counts: [u32; 3]) -> Result<[u32; 3], Error> {
        for (count, most) in counts.into_iter().zip(self.device.0.limits.workgroups) {
            Error::check_limit("workgroups on one axis", count.into(), most.into())?;
        }
        Ok(counts)
    }

    fn check_push_len(&self, given: usize) -> Result<(), Error> {
        if given == self.push_len {
            Ok(())
        } else {
            Err(Error::PushConstants { expected: self.push_len, given })
        }
    }
}

fn specialization(
    module: &ShaderModule,
    id: u32,
    value: Constant,
) -> Result<(u32, SpecializationConstant), Error> {
    let value: SpecializationConstant = match value {
        Constant::Bool(value) => value.into(),
        Constant::U32(value) => value.into(),
        Constant::I32(value) => value.into(),
        Constant::F32(value) => value.into(),
    };
    let declared = module.specialization_constants().get(&id).map(discriminant);
    if declared == Some(discriminant(&value)) { Ok((id, value)) } else { Err(Error::Constant(id)) }
}

fn check_limits(
    limits: &Limits,
    size: [u32; 3],
    shared_bytes: u64,
    push_len: u32,
) -> Result<(), Error> {
    for (len, most) in size.into_iter().zip(limits.workgroup_size) {
        Error::check_limit("invocations on one axis of a workgroup", len.into(), most.into())?;
    }
    let invocations = size.map(u64::from).iter().product();
    Error::check_limit("invocations in a workgroup", invocations, limits.invocations.into())?;
    Error::check_limit("bytes of shared memory", shared_bytes.max(1), limits.shared_bytes.into())?;
    Error::check_limit(
        "bytes of push constants",
        push_len.max(1).into(),
        limits.push_constant_bytes.into(),
    )
}

fn written_bindings(entry: &EntryPointInfo, limits: &Limits) -> Result<Arc<[bool]>, Error> {
    let bindings = &entry.descriptor_binding_requirements;
    let count = bindings.keys().map(|&(_, binding)| u64::from(binding) + 1).max().unwrap_or(0);
    Error::check_limit("bindings", count, limits.bindings.into())?;
    let mut writes = vec![false; count as usize];
    for (&(set, binding), needs) in bindings {
        let is_buffer = needs.descriptor_types.contains(&DescriptorType::StorageBuffer);
        if set != 0 || !is_buffer || needs.descriptor_count != Some(1) {
            return Err(Error::Shader(format!(
                "binding {binding} of set {set} is not one storage buffer in set 0"
            )));
        }
        writes[binding as usize] =
            needs.descriptors.values().any(|uses| !uses.memory_write.is_empty());
    }
    Ok(writes.into())
}

fn set_layout(device: &Device, bindings: usize) -> Result<Arc<DescriptorSetLayout>, Error> {
    let buffer = DescriptorSetLayoutBinding {
        stages: ShaderStages::COMPUTE,
        ..DescriptorSetLayoutBinding::descriptor_type(DescriptorType::StorageBuffer)
    };
    let bindings = (0..).zip(std::iter::repeat_n(buffer, bindings)).collect();
    let info = DescriptorSetLayoutCreateInfo { bindings, ..Default::default() };
    DescriptorSetLayout::new(Arc::clone(device.raw()), info).typed()
}
