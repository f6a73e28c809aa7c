//! A rank's handles on a job's two arrays, and where a chunk lies in each.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use comm::Comm;
use conv::Shape;
use dealer::{Access, share_input, share_output};
use npy::{Reader, Writer};

use crate::arrays::unreadable;
use crate::chunks::Chunks;
use crate::syncer::Syncer;
use crate::{ArrayError, Error};

/// How the arrays hold a convolution's images.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub shape: Shape,
    /// Of the images in the file. The shape's may have a row or a column of zeros more.
    pub sides: [usize; 2],
    /// 3 if there is no batch axis, and else 4.
    pub axes: usize,
}

impl Frame {
    pub fn output_shape(&self) -> Vec<usize> {
        <[usize; 4]>::from(self.shape.output())[4 - self.axes..].to_vec()
    }

    /// Whole images are read in one piece, so `reader` need not seek for those.
    fn read(
        &self,
        reader: &mut Reader,
        chunks: &Chunks,
        chunk: usize,
        input: &mut [f32],
    ) -> Result<(), npy::Error> {
        let ([height, width], rows) = (self.sides, chunks.input_rows(chunk));
        let (images, channels) = (chunks.images(chunk), self.shape.input().channels);
        let [top, bottom] =
            [rows.start, rows.end].map(|row| row.clamp(0, height as isize) as usize);
        let (planes, run) = (images.len() * channels, (bottom - top) * width);
        let first = (images.start * channels * height + top) * width;
        if bottom - top == height {
            reader.read_at(first, &mut input[..planes * run])?;
        } else {
            for plane in 0..planes {
                reader.read_at(first + plane * height * width, &mut input[plane * run..][..run])?;
            }
        }
        if planes * run == input.len() {
            return Ok(());
        }
        // Each row moves back to its place among the zeros, the last one first.
        let pitch = self.shape.input().width;
        for line in (0..planes * rows.len()).rev() {
            let (plane, row) = (line / rows.len(), rows.start + (line % rows.len()) as isize);
            let mut zeros = line * pitch..(line + 1) * pitch;
            if (top as isize..bottom as isize).contains(&row) {
                let from = plane * run + (row as usize - top) * width;
                input.copy_within(from..from + width, zeros.start);
                zeros.start += width;
            }
            input[zeros].fill(0.0);
        }
        Ok(())
    }

    fn write(
        &self,
        writer: &mut Writer<&File>,
        chunks: &Chunks,
        chunk: usize,
        output: &[f32],
    ) -> io::Result<()> {
        let (whole, rows) = (self.shape.output(), chunks.rows(chunk));
        let first = chunks.images(chunk).start * whole.image_values() + rows.start * whole.width;
        if chunks.bands() == 1 {
            return writer.write_at(first, output);
        }
        output.chunks(chunks.band_rows * whole.width).enumerate().try_for_each(|(plane, band)| {
            writer.write_at(
                first + plane * whole.height * whole.width,
                &band[..rows.len() * whole.width],
            )
        })
    }
}

/// What rank 0 has.
pub(crate) struct Own<'a> {
    pub input: PathBuf,
    pub reader: Reader,
    pub output: &'a File,
    pub path: Option<&'a Path>,
}

/// Those that this rank reads and writes itself.
#[derive(Debug)]
pub(crate) struct Files {
    frame: Frame,
    input: Option<(PathBuf, Reader)>,
    output: Option<File>,
    /// From `open` on, if the output is a regular file.
    syncer: Option<Syncer>,
}

impl Files {
    /// Collective.
    pub fn share(comm: &Comm, frame: Frame, own: Option<Own>) -> Result<Self, Error> {
        let header = Writer::new(io::empty(), &frame.output_shape()).map_err(unwritable)?;
        let len = header.file_len(frame.shape.output().values());
        let seekable =
            own.as_ref().and_then(|own| Some((own.input.as_path(), own.reader.seekable_file()?)));
        let input = share_input(comm, seekable)?;
        let output = share_output(comm, own.as_ref().and_then(|own| Some((own.path?, len))))?;
        let (input, output) = match own {
            Some(Own { input, reader, output: own, .. }) => (
                Some((input, reader)),
                Some(output.map_or_else(|| own.try_clone(), Ok).map_err(unwritable)?),
            ),
            None => {
                let open = |(path, file): (PathBuf, _)| match Reader::new(file) {
                    Ok(reader) => Ok((path, reader)),
                    Err(cause) => Err(unreadable(&path, cause)),
                };
                (input.map(open).transpose()?, output)
            }
        };
        Ok(Self { frame, input, output, syncer: None })
    }

    pub fn access(&self) -> Access {
        Access { reads: self.input.is_some(), writes: self.output.is_some() }
    }

    /// What reads a chunk, and what writes one. Every writer writes the same header.
    #[expect(clippy::type_complexity, reason = "closures have no names")]
    pub fn open(
        &mut self,
        chunks: Chunks,
    ) -> Result<
        (
            impl FnMut(usize, &mut [f32]) -> Result<(), Error> + Send,
            impl FnMut(usize, &[f32]) -> Result<(), Error> + Send,
        ),
        Error,
    > {
        let Self { frame, ref mut input, ref output, ref mut syncer } = *self;
        let regular = output.as_ref().filter(|file| file.metadata().is_ok_and(|it| it.is_file()));
        let synced = regular.map(File::try_clone).transpose().map_err(unwritable)?;
        *syncer = synced.map(Syncer::start).transpose().map_err(Error::Thread)?;
        let begin = |file| Writer::new(file, &frame.output_shape()).map(|writer| (file, writer));
        let mut output = output.as_ref().map(begin).transpose().map_err(unwritable)?;
        let read = move |chunk, values: &mut [f32]| {
            let (path, reader) = input.as_mut().expect("only a rank with the access reads");
            Ok(frame
                .read(reader, &chunks, chunk, values)
                .map_err(|cause| unreadable(path, cause))?)
        };
        let write = move |chunk, values: &[f32]| {
            let (file, writer) = output.as_mut().expect("only a rank with the access writes");
            frame.write(writer, &chunks, chunk, values).map_err(unwritable)?;
            draft::start_flushing(file);
            syncer.as_mut().map_or(Ok(()), Syncer::check).map_err(unwritable)
        };
        Ok((read, write))
    }

    /// Returns once what was written is on the disk.
    pub fn close(self) -> Result<(), Error> {
        self.syncer.map_or(Ok(()), Syncer::finish).map_err(unwritable)
    }
}

fn unwritable(cause: io::Error) -> Error {
    ArrayError::Unwritable(cause).into()
}
