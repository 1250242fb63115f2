//! The server as a process of its own.

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use rustix::process::{self, DumpableBehavior};

use super::{Commands, Server, http};

const USAGE: &str =
    "give --listen ADDRESS or --listen stdout, and perhaps --root DIR, --user UID or --idle-seconds N";
const OWN_FOLDERS: [&str; 4] = ["workspace", "skills", "knowledge", "scratch"];

#[derive(Default)]
struct Options {
    /// An address, or `stdout` when that is a Unix socket that is listening already.
    listen: String,
    root: Option<PathBuf>,
    /// Who to become, since the kernel does not limit root's processes.
    user: Option<u32>,
    idle_limit: Option<Duration>,
}

/// Serves until the process ends. `args` are the flags alone.
pub fn main(args: impl Iterator<Item = String>) -> ExitCode {
    let options = parse(args).ok_or_else(|| io::Error::other(USAGE));
    if let Err(error) = options.and_then(serve) {
        eprintln!("error: {error}");
    }
    ExitCode::FAILURE
}

fn parse(mut args: impl Iterator<Item = String>) -> Option<Options> {
    let mut options = Options::default();
    while let Some(flag) = args.next() {
        match flag.as_str() {
            crate::SUBCOMMAND => {}
            "--listen" => options.listen = args.next()?,
            "--root" => options.root = Some(args.next()?.into()),
            "--user" => options.user = Some(args.next()?.parse().ok()?),
            "--idle-seconds" => options.idle_limit = Some(Duration::from_secs(args.next()?.parse().ok()?)),
            _ => return None,
        }
    }
    (!options.listen.is_empty()).then_some(options)
}

fn serve(Options { listen, root, user, idle_limit }: Options) -> io::Result<()> {
    // Whatever the user's shell or editor left open would otherwise be a way out for every command.
    close_fds::set_fds_cloexec(3, &[]);
    let (has_machine, root) = (root.is_none(), root.unwrap_or_else(|| "/".into()));
    if has_machine {
        name_things(user.unwrap_or(process::getuid().as_raw()));
        if let Some(user) = user.filter(|user| *user != process::getuid().as_raw()) {
            return restart_as(&root, user);
        }
        // Commands run as the same user. This keeps them from the server's memory, socket and program file.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        process::set_child_subreaper(Some(process::getpid()))?;
    }
    let server = Server::new(root, has_machine);
    if has_machine {
        for job in [Commands::reap_orphans, Commands::guard] {
            let commands = server.commands.clone();
            thread::Builder::new().spawn(move || job(&commands))?;
        }
    }
    if let Some(limit) = idle_limit {
        let server = server.clone();
        thread::Builder::new().spawn(move || exit_when_idle(&server, limit))?;
    }
    if listen == "stdout" {
        let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
        listener.local_addr()?;
        listener.set_nonblocking(true)?;
        http::serve(|| tokio::net::UnixListener::from_std(listener), server)
    } else {
        let listener = TcpListener::bind(&listen)?;
        println!("{}", listener.local_addr()?);
        listener.set_nonblocking(true)?;
        http::serve(|| tokio::net::TcpListener::from_std(listener), server)
    }
}

/// Gives a bare root the names that programs look up. An image has its own, which stay.
fn name_things(user: u32) {
    let files = [
        ("/etc/passwd", format!("agent:x:{user}:{user}:Agent:/workspace:/bin/bash\n")),
        ("/etc/group", format!("agent:x:{user}:\n")),
        ("/etc/hosts", "127.0.0.1 localhost machine\n::1 localhost\n".to_owned()),
    ];
    for (path, text) in files.into_iter().filter(|(path, _)| !Path::new(path).exists()) {
        _ = fs::write(path, text);
    }
}

fn restart_as(root: &Path, user: u32) -> io::Result<()> {
    for folder in OWN_FOLDERS.map(|name| root.join(name)) {
        fs::create_dir_all(&folder)?;
        std::os::unix::fs::chown(folder, Some(user), Some(user))?;
    }
    // Without this, only stored files outside the usual folders have no place, and the model is told of those.
    _ = std::os::unix::fs::chown(root, Some(user), Some(user));
    let mut again = std::process::Command::new(std::env::current_exe()?);
    Err(again.args(std::env::args_os().skip(1)).uid(user).gid(user).exec())
}

fn exit_when_idle(server: &Arc<Server>, limit: Duration) {
    loop {
        let idle = server.last_call.lock().elapsed();
        match limit.checked_sub(idle) {
            Some(left) => thread::sleep(left),
            None => std::process::exit(0),
        }
    }
}
