
// Follows the README's snippet in a new project, and calls it on a server that fails once.
#[tokio::main]
async fn main() {
    use std::io::{BufRead, BufReader, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (status, stream) in ["503 Service Unavailable", "200 OK"].iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{status}").unwrap();
        }
    });
    assert_eq!(fetch(&url).await.unwrap(), "200 OK");
}
