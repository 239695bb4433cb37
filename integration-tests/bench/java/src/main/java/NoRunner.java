import java.lang.reflect.Proxy;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.PipelineRunner;
import org.apache.beam.sdk.options.PipelineOptions;

/** Ends a job without looking at it. */
public final class NoRunner extends PipelineRunner<PipelineResult> {
  public static NoRunner fromOptions(PipelineOptions unused) {
    return new NoRunner();
  }

  @Override
  public PipelineResult run(Pipeline unused) {
    return (PipelineResult)
        Proxy.newProxyInstance(
            getClass().getClassLoader(),
            new Class<?>[] {PipelineResult.class},
            (result, method, arguments) -> PipelineResult.State.DONE);
  }
}
