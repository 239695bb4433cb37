import org.apache.beam.runners.flink.FlinkJobServerDriver;
import org.apache.beam.sdk.io.FileSystems;
import org.apache.beam.sdk.options.PipelineOptionsFactory;

/** Starts Beam's job server for Flink, whose own main method needs Google Cloud's modules. */
public final class Serve {
  public static void main(String[] flags) {
    FileSystems.setDefaultPipelineOptions(PipelineOptionsFactory.create());
    FlinkJobServerDriver.fromParams(flags).run();
  }
}
