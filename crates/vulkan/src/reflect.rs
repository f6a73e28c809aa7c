//! What a specialized module asks of a workgroup. Neither vulkano nor drivers check all of it.

use vulkano::shader::spirv::{
    BuiltIn, Decoration, ExecutionMode, Id, Instruction, Spirv, StorageClass,
};

pub(crate) fn workgroup_size(spirv: &Spirv) -> Option<[u32; 3]> {
    let built_in = spirv.decorations().iter().find_map(|instruction| match *instruction {
        Instruction::Decorate {
            target,
            decoration: Decoration::BuiltIn { built_in: BuiltIn::WorkgroupSize },
        } => Some(target),
        _ => None,
    });
    // It takes precedence over the execution mode.
    if let Some(Instruction::ConstantComposite { constituents, .. }) =
        built_in.map(|id| spirv.id(id).instruction())
    {
        return numbers(spirv, constituents.as_slice().try_into().ok()?);
    }
    spirv.execution_modes().iter().find_map(|instruction| match *instruction {
        Instruction::ExecutionMode {
            mode: ExecutionMode::LocalSize { x_size, y_size, z_size },
            ..
        } => Some([x_size, y_size, z_size]),
        Instruction::ExecutionModeId {
            mode: ExecutionMode::LocalSizeId { x_size, y_size, z_size },
            ..
        } => numbers(spirv, [x_size, y_size, z_size]),
        _ => None,
    })
}

/// Without any padding that the driver adds.
pub(crate) fn shared_bytes(spirv: &Spirv) -> u64 {
    let sizes = spirv.global_variables().iter().map(|instruction| match *instruction {
        Instruction::Variable {
            result_type_id, storage_class: StorageClass::Workgroup, ..
        } => bytes(spirv, result_type_id),
        _ => 0,
    });
    sizes.fold(0, u64::saturating_add)
}

fn bytes(spirv: &Spirv, type_id: Id) -> u64 {
    let times = |count: u32, id| bytes(spirv, id).saturating_mul(count.into());
    match *spirv.id(type_id).instruction() {
        Instruction::TypeInt { width, .. } | Instruction::TypeFloat { width, .. } => {
            u64::from(width / 8)
        }
        Instruction::TypeVector { component_type, component_count, .. } => {
            times(component_count, component_type)
        }
        Instruction::TypeMatrix { column_type, column_count, .. } => {
            times(column_count, column_type)
        }
        Instruction::TypeArray { element_type, length, .. } => {
            times(number(spirv, length).unwrap_or(1), element_type)
        }
        Instruction::TypeStruct { ref member_types, .. } => {
            member_types.iter().map(|&member| bytes(spirv, member)).fold(0, u64::saturating_add)
        }
        Instruction::TypePointer { ty, storage_class: StorageClass::Workgroup, .. } => {
            bytes(spirv, ty)
        }
        _ => 4,
    }
}

fn numbers(spirv: &Spirv, [x, y, z]: [Id; 3]) -> Option<[u32; 3]> {
    Some([number(spirv, x)?, number(spirv, y)?, number(spirv, z)?])
}

fn number(spirv: &Spirv, id: Id) -> Option<u32> {
    match spirv.id(id).instruction() {
        Instruction::Constant { value, .. } => value.first().copied(),
        _ => None,
    }
}
