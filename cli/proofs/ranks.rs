//! The MQ between processes that each take a virtual function. `scripts/nic-cases` runs it.
//!
//! Usage: `ranks COUNT [INTERFACE]`. It starts COUNT ranks at once on the device that the
//! environment names, prints their addresses, and has them talk in a ring. With the INTERFACE of
//! the first rank's card, it goes on to kill that rank and to take the card down.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;

use tagwire::{Address, Config, Endpoint, Match};

const QUESTION: u64 = 1;
const ANSWER: u64 = 2;
/// One for each of the three paths.
const SIZES: [usize; 3] = [8, 3_000, 10_000];
/// Low, since an emulated CPU takes seconds over what is normally long enough for a rendezvous.
const EAGER_LIMIT: usize = 4096;

fn main() {
    match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [] => be_a_rank(),
        [count, interface @ ..] => lead(count.parse().expect("a count"), interface.first()),
    }
}

/// Echoes for anyone. Given an address, it talks to that once. If `on` follows, it goes on until
/// it is given another line, and then once more.
fn be_a_rank() {
    let open = |config: Config| Endpoint::open_with(&config.eager_limit(EAGER_LIMIT));
    let endpoint = Config::from_env().and_then(open).unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1);
    });
    let echo = endpoint.clone();
    std::thread::spawn(move || {
        let mut bytes = vec![0; SIZES[2]];
        loop {
            // Only the killed rank's fail. Any other asker checks its own answers.
            if let Ok(status) = echo.recv(QUESTION, &mut bytes) {
                let _ = echo.send(status.peer, ANSWER, &bytes[..status.len]);
            }
        }
    });
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().try_for_each(|it| sender.send(it.unwrap()))
    });

    println!("{}", endpoint.address());
    let noise = Vec::from_iter((0..SIZES[2] + 256).map(|index| (index % 251) as u8));
    while let Ok(line) = lines.recv() {
        let lasting = line.strip_suffix(" on");
        let peer = endpoint.connect(lasting.unwrap_or(&line).parse().unwrap()).unwrap();
        let (mut rounds, mut answer) = (0, vec![0; SIZES[2]]);
        let mut round = || {
            rounds += 1;
            for size in SIZES {
                let question = &noise[rounds % 256..][..size];
                endpoint.send(peer, QUESTION, question).unwrap();
                let status =
                    endpoint.recv(Match::from(ANSWER).from_peer(peer), &mut answer).unwrap();
                assert!(answer[..status.len] == *question, "{size} bytes came back changed");
            }
        };
        round();
        println!("talking");
        if lasting.is_some() {
            while lines.try_recv() == Err(mpsc::TryRecvError::Empty) {
                round();
            }
            round();
            println!("done");
        }
    }
}

struct Rank {
    child: Child,
    output: BufReader<ChildStdout>,
    address: Address,
}

fn command() -> Command {
    Command::new(std::env::current_exe().unwrap())
}

impl Rank {
    /// In order of IP address.
    fn start(count: usize) -> Vec<Self> {
        let spawn = |_| command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let greet = |mut child: Child| {
            let mut output = BufReader::new(child.stdout.take().unwrap());
            let address = hear(&mut output).parse().expect("a rank opens its endpoint");
            Self { child, output, address }
        };
        let mut ranks =
            Vec::from_iter(Vec::from_iter((0..count).map(spawn)).into_iter().map(greet));
        ranks.sort_by_key(|rank| rank.address.socket_addr().ip());
        ranks
    }

    fn tell(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }
}

fn hear(output: &mut impl BufRead) -> String {
    output.lines().next().and_then(Result::ok).unwrap_or_default()
}

fn expect(ranks: &mut [Rank], pairs: &[(usize, usize)], word: &str) {
    pairs.iter().for_each(|&(from, _)| assert_eq!(hear(&mut ranks[from].output), word));
}

fn start_talking(ranks: &mut [Rank], pairs: &[(usize, usize)], suffix: &str) {
    for &(from, to) in pairs {
        let address = ranks[to].address;
        ranks[from].tell(format_args!("{address}{suffix}"));
    }
    expect(ranks, pairs, "talking");
}

/// Has the first of each pair talk to the second.
fn talk(ranks: &mut [Rank], pairs: &[(usize, usize)]) {
    start_talking(ranks, pairs, "");
}

/// The same, from before `event` until after it.
fn talk_through(ranks: &mut [Rank], pairs: &[(usize, usize)], event: impl FnOnce(&mut [Rank])) {
    start_talking(ranks, pairs, " on");
    event(ranks);
    pairs.iter().for_each(|&(from, _)| ranks[from].tell("stop"));
    expect(ranks, pairs, "done");
}

fn lead(count: usize, interface: Option<&String>) {
    let mut ranks = Rank::start(count);
    let ips = Vec::from_iter(ranks.iter().map(|rank| rank.address.socket_addr().ip().to_string()));
    println!("ranks at {}.", ips.join(" "));
    talk(&mut ranks, &Vec::from_iter((0..count).map(|rank| (rank, (rank + 1) % count))));

    if let Some(interface) = interface {
        let extra = command().stdin(Stdio::null()).output().unwrap();
        println!("one more: {}, {}", extra.status, String::from_utf8_lossy(&extra.stderr));
        kill_the_first(&mut ranks);
        take_the_card_down(&mut ranks, interface);
    }
    for Rank { mut child, .. } in ranks {
        assert!(child.wait().unwrap().success());
    }
}

/// Ranks 0 to 2 are on one card, and ranks 3 and 4 on the other.
fn kill_the_first(ranks: &mut [Rank]) {
    let (victim, listener) = (ranks[0].address, ranks[4].address);
    ranks[0].tell(format_args!("{listener} on"));
    assert_eq!(hear(&mut ranks[0].output), "talking");
    talk_through(ranks, &[(1, 2), (3, 1)], |ranks| {
        ranks[0].child.kill().unwrap();
        ranks[0].child.wait().unwrap();
    });
    ranks[0] = Rank::start(1).remove(0);
    assert_eq!(ranks[0].address.socket_addr().ip(), victim.socket_addr().ip());
    talk(ranks, &[(0, 1), (3, 0), (1, 2)]);
    println!("the others outlived a killed rank, and its function served another");
}

/// Ranks 0 and 2 sleep through it, and must still be reached afterwards.
fn take_the_card_down(ranks: &mut [Rank], interface: &str) {
    talk_through(ranks, &[(1, 3)], |_| {
        for state in ["down", "up"] {
            let set = Command::new("ip").args(["link", "set", "dev", interface, state]).status();
            assert!(set.unwrap().success());
        }
    });
    talk(ranks, &[(3, 2), (1, 0)]);
    // Linux has its card back too.
    let ip = ranks[2].address.socket_addr().ip().to_string();
    let ping = || Command::new("ping").args(["-q", "-c", "1", "-W", "10", &ip]).status().unwrap();
    assert!((0..6).any(|_| ping().success()), "Linux cannot reach a function of its card");
    println!("the links outlived a reset of the card");
}
