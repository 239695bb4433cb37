<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gantry</groupId>
  <artifactId>sdk-tests</artifactId>
  <version>0</version>

  <properties>
    <beam.version>2.77.0</beam.version>
    <maven.compiler.release>25</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-core</artifactId><version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-runners-portability-java</artifactId><version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>com.github.jbellis</groupId><artifactId>jamm</artifactId><version>0.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-jdk14</artifactId><version>2.0.20</version>
    </dependency>

    <!-- The ValidatesRunner suite. -->
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-core</artifactId><version>2.76.0</version>
      <classifier>tests</classifier>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version>
      <exclusions>
        <exclusion><groupId>org.hamcrest</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.mockito</groupId><artifactId>mockito-core</artifactId><version>5.24.0</version>
    </dependency>

    <!-- Cross-language transforms. Google Cloud's modules would probe for credentials. -->
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-expansion-service</artifactId><version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-extensions-sql</artifactId><version>${beam.version}</version>
      <exclusions>
        <exclusion><groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-io-google-cloud-platform</artifactId></exclusion>
        <exclusion><groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-extensions-google-cloud-platform-core</artifactId></exclusion>
        <exclusion><groupId>com.google.api.grpc</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.apis</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.apache.beam</groupId><artifactId>beam-runners-direct-java</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-io-kafka</artifactId><version>${beam.version}</version>
      <exclusions>
        <exclusion><groupId>com.google.cloud</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.squareup.wire</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>io.apicurio</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>io.confluent</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.cloud.hosted.kafka</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-clients</artifactId><version>4.4.0</version>
    </dependency>
  </dependencies>

  <build>
    <finalName>sdk-tests</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.5.1</version>
        <configuration>
          <archive>
            <manifest><mainClass>org.apache.beam.sdk.expansion.service.ExpansionService</mainClass></manifest>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
