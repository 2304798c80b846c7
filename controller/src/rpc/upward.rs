//! Reads the messages that come up an agent's link.
//!
//! tonic would keep a buffer of two to four times the largest message for as long as the link lasts,
//! which adds up in a large fleet. So the gate sets the link's body aside, and this keeps
//! only the bytes of a message that is still arriving.

use futures_util::{Stream, TryStreamExt, stream};
use http_body_util::BodyExt;
use janitor_proto::{MOST_REPORT_BYTES, v1};
use parking_lot::Mutex;
use prost::Message;
use std::sync::Arc;
use tonic::{Request, Status, body::Body};

#[derive(Clone)]
struct SetAside(Arc<Mutex<Body>>);

/// Leaves any other call as it is.
pub fn set_aside(request: &mut http::Request<Body>) {
    if request.uri().path() == "/janitor.v1.Agent/Link" {
        let body = std::mem::take(request.body_mut());
        request
            .extensions_mut()
            .insert(SetAside(Arc::new(Mutex::new(body))));
    }
}

pub fn messages<T>(
    request: Request<T>,
) -> impl Stream<Item = Result<v1::Upward, Status>> + Unpin + use<T> {
    let body = request.extensions().get::<SetAside>();
    let body = body
        .map(|it| std::mem::take(&mut *it.0.lock()))
        .unwrap_or_default();
    let start = (body.into_data_stream(), Vec::new());
    Box::pin(stream::try_unfold(
        start,
        async |(mut chunks, mut arrived)| {
            loop {
                if let Some(message) = take_first(&mut arrived)? {
                    return Ok(Some((message, (chunks, arrived))));
                }
                match chunks.try_next().await? {
                    Some(chunk) => arrived.extend_from_slice(&chunk),
                    None => return Ok(None),
                }
            }
        },
    ))
}

/// In gRPC a message follows a byte that says whether it is compressed, and its length.
fn take_first(arrived: &mut Vec<u8>) -> Result<Option<v1::Upward>, Status> {
    let Some((&[is_compressed, ref length @ ..], rest)) = arrived.split_first_chunk::<5>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    if is_compressed != 0 {
        return Err(Status::unimplemented(
            "a link's messages cannot be compressed",
        ));
    } else if length > MOST_REPORT_BYTES {
        return Err(Status::out_of_range(format!(
            "a message of {length} bytes is too large: the limit is {MOST_REPORT_BYTES}"
        )));
    }
    let Some((message, rest)) = rest.split_at_checked(length) else {
        return Ok(None);
    };
    let message =
        v1::Upward::decode(message).map_err(|error| Status::internal(error.to_string()))?;
    *arrived = rest.to_vec();
    Ok(Some(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_whole_wherever_the_bytes_are_cut_and_leave_no_buffer() {
        let sent = [0, 7, u64::MAX].map(|id| v1::Upward {
            kind: (id > 0).then_some(v1::upward::Kind::Told(id)),
        });
        let framed = |it: &v1::Upward| {
            [vec![0, 0, 0, 0, it.encoded_len() as u8], it.encode_to_vec()].concat()
        };
        let bytes = sent.each_ref().map(framed).concat();
        for size in 1..=bytes.len() {
            let (mut arrived, mut received) = (Vec::new(), Vec::new());
            for chunk in bytes.chunks(size) {
                arrived.extend(chunk);
                received.extend(std::iter::from_fn(|| take_first(&mut arrived).unwrap()));
            }
            assert_eq!((received, arrived.capacity()), (sent.to_vec(), 0));
        }
    }
}
