//! The messages of ONNX's format, with the fields that are read.

use prost::Message;
use prost::bytes::Bytes;

#[derive(Message)]
pub(crate) struct Model {
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub opsets: Vec<Opset>,
}

#[derive(Message)]
pub(crate) struct Opset {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub(crate) struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<ValueInfo>,
}

#[derive(Message)]
pub(crate) struct Node {
    /// An empty name stands for one that is left out.
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
}

#[derive(Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, tag = 2)]
    pub float: f32,
    #[prost(int64, tag = 3)]
    pub integer: i64,
    #[prost(bytes = "vec", tag = 4)]
    pub text: Vec<u8>,
    #[prost(message, optional, boxed, tag = 5)]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = 6)]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub integers: Vec<i64>,
}

#[derive(Message)]
pub(crate) struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(float, repeated, tag = 4)]
    pub floats: Vec<f32>,
    /// Also the narrower integers, truths, and the bits of floats of 16.
    #[prost(int32, repeated, tag = 5)]
    pub int32s: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub int64s: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    /// Part of the mapped file, so no weight is touched while the messages are decoded.
    #[prost(bytes = "bytes", tag = 9)]
    pub raw: Bytes,
    #[prost(double, repeated, tag = 10)]
    pub doubles: Vec<f64>,
    #[prost(uint64, repeated, tag = 11)]
    pub uint64s: Vec<u64>,
    #[prost(message, repeated, tag = 13)]
    pub external: Vec<Entry>,
    #[prost(bool, tag = 14)]
    pub is_external: bool,
}

#[derive(Message)]
pub(crate) struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Message)]
pub(crate) struct ValueInfo {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub kind: Option<Type>,
}

#[derive(Message)]
pub(crate) struct Type {
    /// A sequence or a map has none.
    #[prost(message, optional, tag = 1)]
    pub tensor: Option<TensorType>,
}

#[derive(Message)]
pub(crate) struct TensorType {
    #[prost(int32, tag = 1)]
    pub data_type: i32,
    #[prost(message, optional, tag = 2)]
    pub shape: Option<Shape>,
}

#[derive(Message)]
pub(crate) struct Shape {
    #[prost(message, repeated, tag = 1)]
    pub dims: Vec<Dimension>,
}

#[derive(Message)]
pub(crate) struct Dimension {
    /// One that can vary has a name, or nothing.
    #[prost(int64, optional, tag = 1)]
    pub len: Option<i64>,
}

impl Graph {
    /// Also those of its nodes' own graphs.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let inner = self.nodes.iter().flat_map(Node::graphs).flat_map(Self::all_nodes);
        self.nodes.iter().chain(inner).collect()
    }

    /// Likewise, and those in attributes.
    pub fn all_tensors(&self) -> impl Iterator<Item = &Tensor> {
        let of_nodes = self.all_nodes().into_iter().flat_map(|node| {
            let own = node.attributes.iter().filter_map(|attribute| attribute.tensor.as_deref());
            own.chain(node.graphs().flat_map(|graph| &graph.initializers))
        });
        self.initializers.iter().chain(of_nodes)
    }
}

impl Node {
    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }
}

impl Tensor {
    pub fn external(&self, key: &str) -> Option<&str> {
        self.external.iter().find(|entry| self.is_external && entry.key == key).map(|it| &*it.value)
    }
}

pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}
