//! Runs a connection of sqlx's over a stream that Levee opened.
//!
//! sqlx takes no stream of its caller's, always trusts the public authorities, and always sends its
//! own time zone. So where one of those matters, it connects to a Unix socket of this process, and a
//! task copies the bytes to the server and back. The task ends when either side closes.

use std::io;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;
use uuid::Uuid;

use super::socket::{ServerStream, socket_path};

const BUFFER_BYTES: usize = 16 << 10;
/// While a write waits, the task cannot see that the other side has closed. This bounds the wait.
const LONGEST_STALL: Duration = Duration::from_mins(1);

/// Opens a session on `server`. The start-up parameters named in `left_out` do not reach it.
pub async fn connect(
    options: PgConnectOptions,
    mut server: Box<dyn ServerStream>,
    left_out: &[&str],
) -> Result<PgConnection, sqlx::Error> {
    let (folder, _temporary) = private_folder()?;
    let listener = UnixListener::bind(socket_path(&folder, options.get_port()))?;
    let options = options.socket(&folder).ssl_mode(PgSslMode::Disable);
    let link = async {
        let mut client = accept_own(listener).await?;
        server.write_all(&read_startup(&mut client, left_out).await?).await?;
        server.flush().await?;
        tokio::spawn(relay(client, server));
        Ok(())
    };
    let (connection, ()) = tokio::try_join!(options.connect(), link)?;
    Ok(connection)
}

/// On Linux it is a name in the abstract namespace, so that no folder need be writable.
fn private_folder() -> io::Result<(String, Option<TempDir>)> {
    if cfg!(target_os = "linux") {
        return Ok((format!("\0levee-{}", Uuid::new_v4().simple()), None));
    }
    let folder = TempDir::new()?;
    Ok((folder.path().display().to_string(), Some(folder)))
}

/// Any local user can connect to the socket, and would then speak with Levee's client certificate.
async fn accept_own(listener: UnixListener) -> io::Result<UnixStream> {
    loop {
        let (client, _) = listener.accept().await?;
        if client.peer_cred().is_ok_and(|peer| peer.pid() == Some(std::process::id().cast_signed())) {
            return Ok(client);
        }
    }
}

/// The message is its length, the protocol's version, and names and values that each end in a zero.
/// One more zero ends the list.
async fn read_startup(client: &mut UnixStream, left_out: &[&str]) -> io::Result<Vec<u8>> {
    let (length, version) = (client.read_u32().await?, client.read_u32().await?);
    let mut list = vec![0; length.saturating_sub(8) as usize];
    client.read_exact(&mut list).await?;

    let fields: Vec<_> = list.split_inclusive(|byte| *byte == 0).collect();
    let is_left_out =
        |field: &[u8]| left_out.iter().any(|name| field.strip_suffix(&[0]) == Some(name.as_bytes()));
    let kept: Vec<u8> =
        fields.chunks(2).filter(|pair| !is_left_out(pair[0])).flat_map(<[_]>::concat).collect();
    Ok([&(kept.len() as u32 + 8).to_be_bytes(), &version.to_be_bytes(), kept.as_slice()].concat())
}

async fn relay(mut client: UnixStream, server: Box<dyn ServerStream>) {
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = tokio::io::split(server);
    let ended = tokio::select! {
        ended = copy(from_client, to_server) => ended,
        ended = copy(from_server, to_client) => ended,
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection to Postgres broke");
    }
}

async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return timeout(LONGEST_STALL, to.shutdown()).await?;
        }
        timeout(LONGEST_STALL, to.write_all(&buffer[..length])).await??;
        timeout(LONGEST_STALL, to.flush()).await??;
    }
}
