//! What the queue reports.

use metrics_exporter_prometheus::PrometheusBuilder;
use testbed::{Script, Step, eventually, ms};
use tower_seawall_queue::{Queue, QueueLayer};

use crate::support::{Site, fill, hasty, start};

#[tokio::test]
async fn a_worker_reports_the_depth_the_age_and_each_outcome() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let read = |series: &str| {
        let page = recorder.handle().render();
        page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok())
    };
    let site = Site::new();
    let queue = Queue::sqlite("crm", site.file()).await.unwrap();
    fill(&queue, 1).await;
    tokio::time::sleep(ms(200)).await;
    fill(&queue, 2).await;

    let script = Script::new([Step::FAIL, Step::PANIC, Step::OK]);
    let worker = start!(hasty(&QueueLayer::on_error(&queue)), script, u32);
    eventually(|| read(r#"seawall_queue_depth{queue="crm"}"#) == Some(3.0)).await;
    assert!(read(r#"seawall_queue_age{queue="crm"}"#) >= Some(0.2));

    worker.drain(&queue).await;
    for (gauge, value) in [("depth", 0.0), ("age", 0.0), ("dead", 1.0)] {
        assert_eq!(read(&format!(r#"seawall_queue_{gauge}{{queue="crm"}}"#)), Some(value));
    }
    for (outcome, count) in [("deferred", 3.0), ("retried", 1.0), ("delivered", 2.0), ("dead", 1.0)]
    {
        let series = format!(r#"seawall_queue_requests{{queue="crm",outcome="{outcome}"}}"#);
        assert_eq!(read(&series), Some(count), "{outcome}");
    }
}
