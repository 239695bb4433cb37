import java.util.Arrays;
import org.apache.beam.model.pipeline.v1.ExternalTransforms.SchemaTransformPayload;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.coders.RowCoder;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.schemas.Schema;
import org.apache.beam.sdk.schemas.SchemaTranslation;
import org.apache.beam.sdk.testing.PAssert;
import org.apache.beam.sdk.transforms.Create;
import org.apache.beam.sdk.util.CoderUtils;
import org.apache.beam.sdk.util.construction.External;
import org.apache.beam.sdk.values.PCollection;
import org.apache.beam.sdk.values.Row;
import org.apache.beam.vendor.grpc.v1p69p0.com.google.protobuf.ByteString;

/** Has Rust add up orders. Takes the address of the expansion service, and then Beam's flags. */
public final class CallsRust {
  private static final Schema ORDER =
      Schema.builder()
          .addInt32Field("quantity")
          .addNullableStringField("note")
          .addStringField("item")
          .build();
  private static final Schema TOTAL =
      Schema.builder().addStringField("item").addInt64Field("quantity").build();
  private static final Schema SETTINGS = Schema.builder().addInt64Field("factor").build();

  public static void main(String[] arguments) throws Exception {
    String[] flags = Arrays.copyOfRange(arguments, 1, arguments.length);
    Pipeline pipeline = Pipeline.create(PipelineOptionsFactory.fromArgs(flags).create());

    byte[] settings = CoderUtils.encodeToByteArray(RowCoder.of(SETTINGS), row(SETTINGS, 10L));
    SchemaTransformPayload payload =
        SchemaTransformPayload.newBuilder()
            .setIdentifier("cases:total:v1")
            .setConfigurationSchema(SchemaTranslation.schemaToProto(SETTINGS, true))
            .setConfigurationRow(ByteString.copyFrom(settings))
            .build();
    PCollection<Row> totals =
        pipeline
            .apply(
                Create.of(row(ORDER, 3, null, "tea"), row(ORDER, -1, "returned", "tea"), row(ORDER, 4, null, "jam"))
                    .withRowSchema(ORDER))
            .apply(
                External.<PCollection<Row>, Row>of(
                    "beam:expansion:payload:schematransform:v1", payload.toByteArray(), arguments[0]));

    PAssert.that(totals).containsInAnyOrder(row(TOTAL, "tea", 20L), row(TOTAL, "jam", 40L));
    PipelineResult result = pipeline.run();
    System.out.println(result.waitUntilFinish());
    for (var counter : result.metrics().allMetrics().getCounters()) {
      System.out.println(counter.getName().getName() + "=" + counter.getAttempted());
    }
  }

  private static Row row(Schema schema, Object... values) {
    return Row.withSchema(schema).addValues(values).build();
  }
}
