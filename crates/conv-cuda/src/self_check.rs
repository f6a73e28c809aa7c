//! The small case that each kernel must pass before it is used.

use conv::conformance::Case;
use conv::{Geometry, Pooling, Shape};

use crate::kernels::Kernel;

/// Every case also goes through the two kernels that change the layout.
pub(crate) fn case(kernel: Kernel) -> Result<Case, conv::Error> {
    let convolution = |channels, filters, groups| {
        let geometry =
            Geometry::default().with_padding([1, 0]).with_stride([1, 2]).with_groups(groups);
        let shape = Shape::new([2, channels, 9, 17], [filters, channels / groups, 3, 2], geometry)?;
        Ok(Case::convolution(shape, true))
    };
    let image = [2, 5, 9, 11].into();
    match kernel {
        // More than a tile of pixels and of filters, and more steps than there are buffers.
        Kernel::F32(tile) | Kernel::Tf32(tile) => convolution(42, tile.filters + 3, 1),
        Kernel::Depthwise => convolution(6, 6, 6),
        Kernel::RaggedGroups => convolution(6, 9, 3),
        Kernel::MaxPool => Ok(Case::max_pool(Pooling::new([3, 2], [2, 1], [1, 1])?, image)),
        Kernel::AveragePool | Kernel::ToQuads | Kernel::FromQuads => {
            Ok(Case::global_average_pool(image))
        }
    }
}
