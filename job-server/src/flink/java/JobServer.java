import java.io.BufferedOutputStream;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.Deflater;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.apache.beam.model.pipeline.v1.Endpoints.ApiServiceDescriptor;
import org.apache.beam.model.pipeline.v1.RunnerApi.ArtifactFilePayload;
import org.apache.beam.model.pipeline.v1.RunnerApi.Pipeline;
import org.apache.beam.runners.flink.FlinkJobInvoker;
import org.apache.beam.runners.flink.FlinkJobServerDriver;
import org.apache.beam.runners.flink.FlinkPipelineOptions;
import org.apache.beam.runners.flink.FlinkPipelineRunner;
import org.apache.beam.runners.fnexecution.artifact.ArtifactStagingService;
import org.apache.beam.runners.jobsubmission.InMemoryJobService;
import org.apache.beam.runners.jobsubmission.JobInvocation;
import org.apache.beam.runners.jobsubmission.PortablePipelineRunner;
import org.apache.beam.sdk.fn.server.FnService;
import org.apache.beam.sdk.fn.server.GrpcFnServer;
import org.apache.beam.sdk.fn.server.ServerFactory;
import org.apache.beam.sdk.io.FileSystems;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.vendor.guava.v32_1_2_jre.com.google.common.util.concurrent.ListeningExecutorService;
import org.apache.flink.runtime.util.EnvironmentInformation;

/**
 * Beam's job service for Flink. Unlike Beam's own main class, it can keep off the network, and it
 * sends a job's artifacts along with the job, so that TaskManagers need no shared folder.
 *
 * <p>The arguments are a folder to work in and the addresses for jobs and for staging, each
 * unix://PATH or HOST:PORT. Once it listens, it prints the version of Flink that it is for.
 */
public final class JobServer extends FlinkJobInvoker {
  private JobServer() {
    super(FlinkJobServerDriver.parseArgs(new String[0]));
  }

  public static void main(String[] arguments) throws Exception {
    FileSystems.setDefaultPipelineOptions(PipelineOptionsFactory.create());
    var store = ArtifactStagingService.beamFilesystemArtifactDestinationProvider(arguments[0]);
    var staging = listen(new ArtifactStagingService(store), arguments[2]);
    var service =
        InMemoryJobService.create(staging, id -> id, store::removeStagedArtifacts, new JobServer());
    var jobs = listen(service, arguments[1]);
    System.out.println(EnvironmentInformation.getVersion());
    jobs.getServer().awaitTermination();
  }

  private static <T extends FnService> GrpcFnServer<T> listen(T service, String address)
      throws IOException {
    var factory =
        address.startsWith("unix:")
            ? ServerFactory.createEpollDomainSocket()
            : ServerFactory.createDefault();
    var endpoint = ApiServiceDescriptor.newBuilder().setUrl(address).build();
    return GrpcFnServer.create(service, endpoint, factory);
  }

  @Override
  protected JobInvocation createJobInvocation(
      String id,
      String token,
      ListeningExecutorService executor,
      Pipeline pipeline,
      FlinkPipelineOptions options,
      PortablePipelineRunner unused) {
    PortablePipelineRunner runner =
        (staged, job) -> {
          var jars = new ArrayList<>(List.of(System.getProperty("java.class.path").split(":")));
          // The cluster has its own.
          jars.removeIf(jar -> new File(jar).getName().startsWith("flink-"));
          var packed = packArtifacts(staged, jars);
          return new FlinkPipelineRunner(options, null, jars).run(packed, job);
        };
    return super.createJobInvocation(id, token, executor, pipeline, options, runner);
  }

  /** Adds a jar for each environment with artifacts, and has the pipeline read them from there. */
  private static Pipeline packArtifacts(Pipeline pipeline, List<String> jars) throws IOException {
    var packed = pipeline.toBuilder();
    for (var entry : pipeline.getComponents().getEnvironmentsMap().entrySet()) {
      var environment = entry.getValue().toBuilder();
      if (environment.getDependenciesCount() == 0) {
        continue;
      }
      // Beside the artifacts, it is removed with them.
      var first = ArtifactFilePayload.parseFrom(environment.getDependencies(0).getTypePayload());
      var jar = Files.createTempFile(Path.of(first.getPath()).getParent(), "artifacts", ".jar");
      try (var zip = new ZipOutputStream(new BufferedOutputStream(Files.newOutputStream(jar)))) {
        zip.setLevel(Deflater.NO_COMPRESSION);
        for (var artifact : environment.getDependenciesBuilderList()) {
          var file = Path.of(ArtifactFilePayload.parseFrom(artifact.getTypePayload()).getPath());
          var name = "gantry-artifacts/" + file.getFileName();
          zip.putNextEntry(new ZipEntry(name));
          Files.copy(file, zip);
          var resource = ArtifactFilePayload.newBuilder().setPath("classpath://" + name);
          artifact.setTypePayload(resource.build().toByteString());
        }
      }
      jars.add(jar.toString());
      packed.getComponentsBuilder().putEnvironments(entry.getKey(), environment.build());
    }
    return packed.build();
  }
}
